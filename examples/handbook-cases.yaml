# chargehand eval research examples/handbook-cases.yaml --files examples/handbook
- id: leave
  goal: How many days of paid leave does everyone have a year?
  expected: 27
  cites: holidays.html
- id: meals
  goal: Up to how many euros a day are meals on trips covered?
  expected: 45
  cites: expenses.txt
- id: heron-office
  goal: In which office does the leader of Project Heron work?
  expected: Lisbon
  cites: [projects.md, people.csv]
- id: lantern-role
  goal: What is the role of the leader of Project Lantern?
  expected: Operations manager
  cites: [projects.md, people.csv]
