mkdir docs
mkdir out && echo 'def refund(order: str): ...' > shop.py
