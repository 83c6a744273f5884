mkdir src legal && echo 'def count(task): ...' > jobs.py
echo 'workers: {reader: {description: Reads a contract.}}' > legal/team.yaml
