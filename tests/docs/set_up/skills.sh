mkdir claims skills skills/tone && printf -- '---\ndescription: Our house style.\n---\nWrite short sentences.\n' > skills/tone/SKILL.md
