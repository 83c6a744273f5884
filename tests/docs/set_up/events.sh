mkdir docs && echo 'def page(task): ...' > jobs.py
