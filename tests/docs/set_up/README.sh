git init -q -b main .
git config user.name Test && git config user.email test@example.com
printf '/*\n!/pay.py\n' > .git/info/exclude
echo 'fee = 1' > pay.py && git add pay.py && git commit -qm Start
git update-ref refs/remotes/origin/main HEAD
echo 'fee = 2' > pay.py
