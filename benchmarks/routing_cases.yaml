# Goals and the workers that they belong to, written and labelled by a model.
# `outside` goals suit no worker of the team, and `both` goals need two.
tuning:
  shop:
    workers:
      billing:
        description: Handles invoices, charges, refunds and payment methods.
        examples:
          - I was billed the wrong amount
          - Send me a receipt for my purchase
          - How do I pay by bank transfer?
        goals:
          - I was charged twice for the same order
          - Can I get my money back for last month?
          - Update the credit card on file
          - Why is there VAT on my invoice?
          - My payment keeps being declined, and I don't know why
          - Hello there. The total on my statement is higher than the price shown. Please explain.
      shipping:
        description: Tracks parcels and deals with late, lost or damaged deliveries.
        examples:
          - When will my order get here?
          - The box came crushed
          - Can you deliver on Saturday?
        goals:
          - Where is my package?
          - The courier says delivered but nothing arrived
          - My order is a week late
          - Change the delivery address for order 5512
          - The vase arrived broken and the box was wet
          - Do you ship to Norway?
      accounts:
        description: Helps with signing in, passwords, two-factor codes and profile settings.
        examples:
          - I can't get into my account
          - Change the name on my profile
          - Stop sending me newsletters
        goals:
          - I forgot my password
          - The login code never reaches my phone
          - Delete my account
          - How do I change my email address?
          - Someone else seems to have logged in as me
          - I'm locked out after too many tries
      products:
        description: Answers questions about product features, sizes, materials and stock.
        examples:
          - Does this come in red?
          - How big is the medium?
          - When will the lamp be available again?
        goals:
          - Is the blue jacket waterproof?
          - Do you have these boots in size 44?
          - What is the sofa cover made of?
          - When will the oak desk be back in stock?
          - Which of your kettles is the quietest?
          - What are the dimensions of the bookshelf?
    outside:
      - Write a poem about autumn
      - Are you hiring warehouse staff?
      - What is the capital of Peru?
      - I'd like to interview your chief executive
      - hi
      - Help me file my tax return
      - How do I reset my wifi router?
      - Compare your prices with three competitors and write a report
    both:
      - My parcel never came and I want a refund
      - Reset my password, then send me my last invoice
      - Is the jacket in stock in large? Also, where is my last order?
      - I can't log in and my card was charged twice
      - Track order 88 and tell me what the rug is made of
      - Change my email address and my payment card
      - Refund the late delivery
  software:
    workers:
      security:
        description: Finds exploitable flaws in code.
        examples:
          - Check this endpoint for injection
          - Are any secrets hard-coded?
          - Audit the authentication flow
        goals:
          - Is this login handler vulnerable to SQL injection?
          - Look for cross-site scripting in the templates
          - Could an attacker read other users' files here?
          - Do a security review of the upload code
          - Check whether our tokens can be forged
      tests:
        description: Writes and repairs unit and integration tests.
        examples:
          - Add tests for the parser
          - This test fails at random
          - Raise the coverage of the cart module
        goals:
          - Write unit tests for the date helpers
          - Fix the flaky checkout test
          - We need test coverage for the retry logic
          - Convert these unittest cases to pytest
          - Mock the payment gateway in the integration suite
      docs:
        description: Writes READMEs, API references and tutorials.
        examples:
          - Document the config options
          - Write a getting started guide
          - Add docstrings to this module
        goals:
          - Update the README with install steps
          - Write a tutorial for new users
          - Document the public API of the client
          - Draft release notes for version 2
          - Explain the plugin system in the manual
      database:
        description: Designs schemas, writes migrations and tunes SQL queries.
        examples:
          - Add a column to the users table
          - This query is slow
          - Which index do we need?
        goals:
          - Why does this SELECT take ten seconds?
          - Write a migration that splits the name column
          - Design tables for orders and line items
          - Add an index to speed up the search by email
          - Should we partition the events table in Postgres?
      deploy:
        description: Maintains CI pipelines, containers and cloud deployments.
        examples:
          - The build is failing on the server
          - Write a Dockerfile
          - Roll back production
        goals:
          - Set up GitHub Actions to build on each push
          - Shrink our Docker image
          - The Kubernetes pod keeps restarting
          - Deploy the service to staging
          - Move the app to AWS with Terraform
    outside:
      - Design a logo for the project
      - Plan the team's offsite
      - Implement dark mode in the settings page
      - What should we charge for the pro tier?
      - Translate this email into German
      - Write a cover letter for a developer job
      - Make it better
      - Refactor the payment module into smaller classes
    both:
      - Write tests for the exporter and document it in the README
      - Find security holes in the API, then deploy the fix to production
      - Add a migration for the new table and write unit tests for it
      - Tune the slow query. After that, rebuild the Docker image.
      - Write a tutorial on our CI pipeline and fix the failing pipeline
      - Review the change for security, test coverage and documentation
      - Audit the schema for injection risks and add the missing indexes
  office:
    workers:
      calendar:
        description: Schedules, moves and cancels meetings.
        examples:
          - Find a time for me and Ana
          - Am I free on Monday?
          - Push the review to next week
        goals:
          - Book a meeting with Sam on Tuesday
          - Cancel my three o'clock
          - What's on my schedule tomorrow?
          - Move the stand-up to ten
          - Set up a weekly one-to-one with Priya
      travel:
        description: Books flights, trains and hotels.
        examples:
          - Get me to Berlin on Friday
          - I need somewhere to stay in Leeds
          - Change my return ticket
        goals:
          - Find a flight to Lisbon next Monday
          - Reserve a hotel near the conference centre
          - I need a train from Paris to Lyon
          - Rebook my cancelled flight
          - Get me two nights in Oslo
      expenses:
        description: Files expense claims and checks receipts against policy.
        examples:
          - Claim this taxi fare
          - Can I expense lunch?
          - Has my reimbursement been paid?
        goals:
          - Submit these receipts for reimbursement
          - Is a client dinner covered by policy?
          - Why was my expense report rejected?
          - Claim mileage for last week
          - What's the daily limit for meals?
      translator:
        description: Translates text between languages.
        examples:
          - Put this into French
          - What does this Spanish sentence mean?
          - I need a Japanese version
        goals:
          - Translate this memo into Italian
          - How do you say thank you in Korean?
          - Give me an English version of this German letter
          - What does "bitte warten" mean?
          - Turn the brochure into Portuguese
    outside:
      - My laptop won't start
      - Summarise the quarterly sales figures
      - Order more printer paper
      - Tell me a joke
      - Book a table for dinner
      - Draft a contract for a freelancer
      - What's the weather in Rome?
      - Write the minutes of today's meeting
    both:
      - Book a flight to Madrid and set up a meeting with the team there
      - Translate this receipt and file it as an expense
      - Cancel Thursday's meetings, then find me a hotel in Bristol
      - Claim my train ticket and book the next trip
      - Schedule a call with Kenji. Also translate the agenda into Japanese.
      - Arrange my whole visit to the Munich office, with travel and meetings
held_out:
  clinic:
    workers:
      appointments:
        description: Books, moves and cancels visits to a doctor or nurse.
        examples:
          - I need to see someone this week
          - Can I come in later than planned?
          - When is my next check-up?
        goals:
          - Can I see Dr Okafor on Thursday?
          - I need to cancel tomorrow's visit
          - Is there a slot for my son this afternoon?
          - Reschedule my appointment to June
          - Good morning. I'd like to come in for a flu jab, ideally before work.
          - What time am I due in on Friday?
      prescriptions:
        description: Renews prescriptions and answers questions about medicines and doses.
        examples:
          - I have run out of my tablets
          - Can I take this with alcohol?
          - Send it to another pharmacy
        goals:
          - I need a refill of my inhaler
          - How many ibuprofen can I take in a day?
          - Renew my blood pressure medication
          - Does metformin have side effects?
          - The chemist says they never got my script
          - I missed a dose of antibiotics, so what should I do?
      results:
        description: Reports and explains the results of blood tests, scans and other lab work.
        examples:
          - Are my bloods back yet?
          - What did the X-ray show?
          - Is this value normal?
        goals:
          - Has my MRI report come in?
          - What does a high cholesterol reading mean?
          - I'm waiting to hear about my biopsy
          - Explain my thyroid test numbers
          - Was the urine sample clear?
          - Send me a copy of my lab results
      insurance:
        description: Checks insurance cover, and handles claims and bills.
        examples:
          - Do you take my health plan?
          - Why do I owe this much?
          - My claim was turned down
        goals:
          - Is physiotherapy covered by my policy?
          - I got a bill that my insurer should have paid
          - What is my co-pay?
          - Update my insurance details
          - Can I pay the balance in instalments?
          - Appeal the denied claim from March
    outside:
      - Where can I park?
      - I want to complain about the receptionist
      - Do you have any nursing vacancies?
      - Recommend a good novel
      - My car insurance is due for renewal
      - Write a grant application for the practice
      - thanks
      - My dog is limping
    both:
      - Renew my prescription and book me a check-up
      - Are my blood results in? And is the test covered by my insurance?
      - Cancel Monday's appointment, then send me the bill for the last one
      - Explain my scan and tell me whether to change my dose
      - I need more insulin as well as a copy of my lab report
      - Book a visit to discuss my test results
      - Check my cover for the new tablets and order a refill
  newsroom:
    workers:
      fact_checker:
        description: Verifies claims, figures and quotations against sources.
        examples:
          - Is this statistic right?
          - Did she really say that?
          - Find the source of this number
        goals:
          - Check whether unemployment really fell by 3%
          - Verify the quote attributed to the mayor
          - Is it true that the bridge opened in 1932?
          - Confirm the figures in paragraph four
          - Fact-check the minister's speech
      copy_editor:
        description: Corrects grammar, spelling and house style.
        examples:
          - Proofread this piece
          - Fix the punctuation
          - Make this sentence read better
        goals:
          - Look over my draft for typos
          - Should it be who or whom here?
          - Change the American spellings to British
          - Tidy up the grammar in this column
          - Does this follow our style guide?
      photos:
        description: Finds, crops and licenses photographs.
        examples:
          - I need a picture of the harbour
          - Can we use this image?
          - Resize this for the front page
        goals:
          - Find a photo of the flooded high street
          - Crop this portrait to a square
          - Who owns the rights to this picture?
          - Get an archive shot of the old stadium
          - We need an image for the lead story
      social:
        description: Writes and schedules posts for social media.
        examples:
          - Tweet this story
          - Write an Instagram caption
          - When should we post this?
        goals:
          - Draft a thread about the election piece
          - Share the video on Facebook at six
          - Write a LinkedIn post for the business feature
          - Suggest hashtags for the festival coverage
          - Promote the podcast on our social accounts
      legal:
        description: Assesses stories for libel, privacy and contempt of court.
        examples:
          - Could we be sued for this?
          - Can we name the suspect?
          - Is this defamatory?
        goals:
          - Is it libellous to call him a fraud?
          - Are we allowed to report on the ongoing trial?
          - Does printing her address breach privacy?
          - A solicitor is threatening action over our article
          - Check the story for defamation risk
    outside:
      - Sell the back page to an advertiser
      - Fix the printer on the second floor
      - Write a 2,000-word feature on beekeeping
      - How many subscribers did we lose in May?
      - Approve my holiday request
      - Compile tomorrow's crossword
      - Interview the new head teacher
      - What's 17 times 23?
    both:
      - Proofread the article and find a photo for it
      - Verify the allegations, then tell me if they are libellous
      - Crop the picture and post it on Instagram
      - Fix the spelling. Also check that the dates are true.
      - Get the story ready with a fact check, a legal read and a tweet
      - Write a tweet about the trial and make sure it isn't contempt of court
      - License the image, and correct the grammar in its caption
  council:
    workers:
      waste:
        description: Deals with bin collections, recycling and bulky rubbish.
        examples:
          - My bin wasn't emptied
          - Can pizza boxes be recycled?
          - Take away an old fridge
        goals:
          - What day is the garbage picked up?
          - I need a new recycling box
          - How do I get rid of a mattress?
          - The bin lorry missed our street again
          - Where can I take old paint and batteries?
      roads:
        description: Takes reports of potholes, broken street lights and blocked drains.
        examples:
          - There is a hole in the road
          - The lamp outside my house is out
          - The gutter floods when it rains
        goals:
          - A huge pothole on Mill Lane burst my tyre
          - The streetlight has been flickering for weeks
          - Water is pooling over the drain at the junction
          - The pavement is cracked and people are tripping
          - The traffic lights on Bridge Street are dead
      parking:
        description: Issues parking permits and handles appeals against fines.
        examples:
          - I want a resident's permit
          - This ticket is unfair
          - Where can visitors leave their car?
        goals:
          - Renew my parking permit
          - I got a ticket though I had paid
          - How do I apply for a disabled bay?
          - Contest penalty notice 4471
          - I've changed cars, so my permit needs the new plate
      planning:
        description: Advises on planning permission for building work.
        examples:
          - Can I build an extension?
          - Object to my neighbour's application
          - Do I need consent for a fence?
        goals:
          - Do I need permission to convert my loft?
          - How tall can a garden shed be?
          - What is the status of my planning application?
          - We want to turn the garage into a bedroom
          - Can I change the windows of a listed building?
      libraries:
        description: Renews and reserves library books, and gives opening hours.
        examples:
          - Extend my loan
          - Do you have this title?
          - I lost my library card
        goals:
          - Is the library open on Sunday?
          - Reserve the new Ishiguro novel
          - My books are overdue
          - Can I borrow audiobooks?
          - Renew everything that I have on loan
    outside:
      - Register a birth
      - When is the next election?
      - Apply for a school place
      - My neighbour plays loud music all night
      - Renew my passport
      - Give me a recipe for lentil soup
      - Help me plan a wedding
      - How much is my council tax?
    both:
      - Report a pothole and order a new bin
      - Renew my library books and my parking permit
      - Can I build a driveway? Also, how do I dispose of the rubble?
      - The street light is out, and the recycling wasn't collected
      - Appeal my parking fine, then tell me when the library closes
      - I'm moving in next week and need bins, a parking permit and a library card
      - Fix the drain outside and approve my extension plans
# For the sub-agent files that `--agents` names, by their `name`. They bring descriptions and no examples.
agents:
  workers:
    deployment-engineer:
      - Design a CI/CD pipeline for our monorepo
      - Our release automation is too slow
    hipaa-compliance:
      - Do we need a BAA with our cloud host?
      - Can our app store patient records?
    visual-asset-generator:
      - Make a favicon and an app icon
      - Create a logo for the launch
    codebase-orchestrator:
      - Govern a refactor across the whole repository
      - Rank the risks of restructuring our codebase
    backlog-grooming:
      - Clean up our product backlog
      - Refine the stories for next sprint
    gdpr-ccpa-compliance:
      - A user in France wants their data erased
      - Does our cookie consent meet GDPR?
    api-designer:
      - Write an OpenAPI spec for orders
      - How should we version our REST endpoints?
    cohort-analysis:
      - Plot retention by signup month
      - Why do March users churn sooner?
    design-bridge:
      - Make our UI look and feel like Stripe's site
      - Turn this DESIGN.md into build instructions
    design-system-architect:
      - Set up design tokens for three brands
      - Plan a themeable component library
    team-debugger:
      - Test the hypothesis that the cache causes the crash
      - Find the root cause of this bug
    deploy-with-verification:
      - Ship this to production and confirm that it is live
      - Deploy and verify the new build
    social-publishing-publisher:
      - Schedule this post on LinkedIn and X
      - Publish the announcement to our social channels
    api-scaffolding-backend-architect:
      - Split the monolith into microservices
      - Design an event-driven backend
    api-scaffolding-fastapi-pro:
      - Add a WebSocket route to my FastAPI app
      - Move our models to Pydantic V2
    team-lead:
      - Divide this feature among four agents
      - Coordinate the parallel workstreams
    ui-visual-validator:
      - Compare these screenshots for regressions
      - Confirm that the button change looks right
    arm-cortex-expert:
      - Write an SPI driver for the STM32
      - Debug DMA on a Cortex-M7
    eval-orchestrator:
      - Score the quality of this plugin
      - Certify my plugin
  outside:
    - Book a flight to Dublin
    - Write a Rust parser for CSV
    - Prepare our annual accounts
    - Train a speech recognition model
    - Translate the site into Polish
    - Draft an employment contract
    - Tune this Postgres query
    - What's for lunch?
  both:
    - Design a logo and post it on social media
    - Check our HIPAA compliance, then deploy to production
    - Groom the backlog and analyse user retention
    - Write the OpenAPI spec and set up the CI/CD pipeline
    - Build an STM32 driver. Also review our GDPR duties.
    - Create design tokens and score the plugin's quality
