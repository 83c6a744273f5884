"""A small model's `research` on questions of several lookups. The scripted reader makes the real model's mistakes."""

import pytest

from chargehand.agent.evidence.conclusions import Step, conclusion
from chargehand.agent.evidence.questions import Question
from tests.agent.scripts import said
from tests.agent.test_declining import NO, citing, small

DOCUMENTS = {
    "tide.md": "# Low Tide\n\nLow Tide is a 1998 film directed by Ines Moreau. It stars Karl Voss.\n",
    "glass.md": "# Green Glass\n\nGreen Glass is a 2004 film directed by Omar Haddad.\n",
    "ines.md": "# Ines Moreau\n\nInes Moreau (4 May 1950 \u2013 9 June 2011) directed. Her tutor was Paul Brandt.\n",
    "omar.md": "# Omar Haddad\n\nOmar Haddad was born in Tunis on 2 April 1948 and died in Lyon in 2019.\n",
    "karl.md": "# Karl Voss\n\nKarl Voss is an actor. He lives in Bremen.\n",
    "ashby.md": "# Ashby Mill\n\nAshby Mill is a village in Corve County. Its fair is run by Tanners and Weavers.\n",
    "corve.md": "# Corve County\n\nCorve County is rural. It borders Dunmore County.\n",
    "elm.md": "# Elm Ford\n\nElm Ford is a town in Dunmore County. A road leads east from the town to Stoke Ferry.\n",
    "acme.md": "# Acme\n\nPaternity leave is 10 days. The Basic plan costs 5 euros. The Plus plan costs 9 euros.\n",
    "salt.md": "# Salt Road\n\nSalt Road was written by Jon Avery. It is based on Jon Avery's years at Marsh House.\n",
    "notes.md": "Ida Kern bought Acme in 2015.\n",
    "flood.md": "# Ashby flood\n\nThe Ashby flood covered most of the valley and ruined at least 40 farms.\n",
}
SPLIT = "Split the goal"


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "documents"
    folder.mkdir()
    for name, text in DOCUMENTS.items():
        (folder / name).write_text(text)
    return folder


def answer_of(result):
    return result.output.partition("\n")[0] if result.status == "succeeded" else None


def asked_once(goal, answer, words, folder):
    """The run of a reader that always gives this answer, under a planner that finds no way to split the goal."""
    return small(goal, {SPLIT: {"tasks": [goal, "Why?"]}, "Task:": citing(answer, words)}, folder)


@pytest.mark.parametrize(
    ("goal", "answer", "words"),
    [
        ("Where was the director of Low Tide educated?", "Ines Moreau", "directed by Ines"),
        ("Who was the tutor of the director of Low Tide?", "Ines Moreau", "directed by Ines"),
        ("Who was the tutor of the director of Low Tide?", "Ines Moreau", "Her tutor"),
        ("Tell me the tutor of the director of Low Tide.", "Ines Moreau", "directed by Ines"),
        ("Who employed the writer of Salt Road?", "Jon Avery", "based on"),
        ("Who taught Low Tide's director?", "Ines Moreau", "directed by Ines"),
        ("Low Tide was made by a director whose tutor was whom?", "Ines Moreau", "Her tutor"),
        ("who was the tutor of the director of low tide?", "Ines Moreau", "directed by Ines"),
        ("Which county borders the county in which Ashby Mill lies?", "Corve County", "village in Corve"),
        ("Which county adjoins the county Ashby Mill is in?", "Corve County", "village in Corve"),
        ("Ashby Mill is in a county named after whom?", "Corve County", "village in Corve"),
        ("When was the director of Low Tide hired?", "1998", "1998 film"),
        ("Where does the director of Low Tide live?", "Bremen", "lives in Bremen"),
    ],
)
def test_an_answer_that_skips_a_lookup_does_not_succeed(folder, goal, answer, words):
    result, _ = asked_once(goal, answer, words, folder)
    assert result.declined


@pytest.mark.parametrize(
    ("goal", "answer", "words"),
    [
        ("Where was Karl Voss born?", "Bremen", "lives in Bremen"),
        ("Who is the wife of Karl Voss?", "Ines Moreau", "directed by Ines"),
        ("Who was the father of Ines Moreau?", "Paul Brandt", "Her tutor"),
        ("Where did Omar Haddad die?", "Tunis", "born in Tunis"),
        ("Where was Ines Moreau born?", "4 May 1950", "Ines Moreau \\(4"),
        ("If Low Tide is a film, what is Karl Voss?", "a film", "It stars"),
        ("Which flood ruined the most farms?", "Ashby flood", "covered most"),
        ("Are Ashby Mill and Stoke Ferry in the same county?", "no", "village in Corve"),
    ],
)
def test_an_answer_to_another_question_does_not_succeed(folder, goal, answer, words):
    result, _ = asked_once(goal, answer, words, folder)
    assert result.declined


@pytest.mark.parametrize(
    ("goal", "answer", "words"),
    [
        ("Who directed Low Tide?", "Ines Moreau", "directed by Ines"),
        ("Who was the filmmaker behind Low Tide?", "Ines Moreau", "directed by Ines"),
        ("What is the name of the person who made Low Tide?", "Ines Moreau", "directed by Ines"),
        ("Who is the director of Low Tide?", "Ines Moreau", "directed by Ines"),
        ("I need the name of the woman who made Low Tide.", "Ines Moreau", "directed by Ines"),
        ("Tell me the director of Low Tide.", "Ines Moreau", "directed by Ines"),
        ("Which clinic did the writer of Salt Road help at?", "Marsh House", "based on"),
        ("When was Acme sold?", "2015", "bought"),
        ("When did Low Tide come out?", "1998", "1998 film"),
        ("Which city does Karl Voss call home?", "Bremen", "lives in Bremen"),
        ("What is the place of birth of Omar Haddad?", "Tunis", "born in Tunis"),
        ("What is Omar Haddad's birthplace?", "Tunis", "born in Tunis"),
        ("Where did Omar Haddad pass away?", "Lyon", "born in Tunis"),
        ("When did Ines Moreau die?", "9 June 2011", "Ines Moreau \\(4"),
        ("How much leave does a new father get at Acme?", "10 days", "Paternity"),
        ("Which plan is the cheapest?", "Basic", "Basic plan"),
        ("Who was the mentor of Ines Moreau?", "Paul Brandt", "Her tutor"),
        ("Which county lies next to Corve County?", "Dunmore County", "It borders"),
        ("How many farms were destroyed by the flood that hit Ashby?", "40", "covered most"),
        ("Who was the tutor of the director of Low Tide?", "Paul Brandt", "Her tutor"),
        ("Which county borders the county in which Ashby Mill is located?", "Dunmore County", "It borders"),
        ("Where did the director of Green Glass die?", "Lyon", "born in Tunis"),
    ],
)
def test_a_question_that_one_search_settles_costs_one_call_in_any_words(folder, goal, answer, words):
    result, model = asked_once(goal, answer, words, folder)
    assert (answer_of(result), len(model.requests)) == (answer, 1)


@pytest.mark.parametrize(
    ("goal", "answer", "words", "whole"),
    [
        ("When was Ines Moreau born?", "1950", "Ines Moreau \\(4", "4 May 1950"),
        ("In which year was Ines Moreau born?", "1950", "Ines Moreau \\(4", "1950"),
    ],
)
def test_a_part_of_a_date_is_completed(folder, goal, answer, words, whole):
    assert answer_of(asked_once(goal, answer, words, folder)[0]) == whole


@pytest.mark.parametrize(
    ("sentence", "succeeds"),
    [
        ("Low Tide is a film directed by Ines Moreau and starring Karl Voss.", False),
        ("Low Tide is a film starring Karl Voss and directed by Ines Moreau.", False),
        ("Low Tide is a film directed by Ines Moreau and Karl Voss.", True),
        ("Low Tide is a film directed by Danish comedian Karl Voss.", True),
        ("Karl Voss directed Low Tide.", True),
    ],
)
def test_a_link_counts_only_through_the_role_that_is_asked_about(folder, sentence, succeeds):
    (folder / "tide.md").write_text(f"# Low Tide\n\n{sentence}\n")
    (folder / "ines.md").unlink()
    result, _ = asked_once("Where does the director of Low Tide live?", "Bremen", "lives in Bremen", folder)
    assert (result.status == "succeeded") == succeeds


def test_a_goal_that_stopped_at_its_first_lookup_is_split_and_the_last_step_is_the_answer(folder):
    script = {
        SPLIT: {"tasks": ["Who directed Low Tide?", "Who was the tutor of #1?"]},
        "Task: Who was the tutor of Ines": citing("Paul Brandt", "Her tutor"),
        "Task:": citing("Ines Moreau", "directed by Ines"),
    }
    result, model = small("Who was the tutor of the director of Low Tide?", script, folder)
    assert result.output == "Paul Brandt\n\nSources: tide.md, ines.md"
    assert (result.status, said(model, "Answer the goal")) == ("succeeded", [])


def test_a_goal_that_asks_two_things_is_not_answered_by_its_last_step_alone():
    steps = {"1": Step("Who directed Low Tide?", "Ines", ()), "2": Step("When was Ines born?", "1950", ("1",))}
    assert conclusion(Question("When was the director of Low Tide born?"), steps) == "1950"
    assert conclusion(Question("When did Low Tide open, and when was its director born?"), steps) == ""


def test_a_step_that_refers_to_itself_takes_the_answer_before_it(folder):
    script = {
        SPLIT: {"tasks": ["Who directed Low Tide?", "Who was the tutor of #2?"]},
        "Task: Who was the tutor of Ines": citing("Paul Brandt", "Her tutor"),
        "Task:": citing("Ines Moreau", "directed by Ines"),
    }
    assert answer_of(small("Who was the tutor of the director of Low Tide?", script, folder)[0]) == "Paul Brandt"


@pytest.mark.parametrize(("given", "answer"), [("6 years", "6 years"), ("7 years", None)])
def test_a_difference_counts_if_code_gets_the_same(folder, given, answer):
    goal = "How many years after Low Tide did Green Glass come out?"
    reply = {"facts": "Low Tide is a 1998 film. Green Glass is a 2004 film.", "answer": given}
    assert answer_of(small(goal, {SPLIT: {"tasks": [goal, "Why?"]}, "Task:": reply}, folder)[0]) == answer


def test_the_reader_is_shown_no_mark_that_would_end_its_reply(folder):
    (folder / "karl.md").write_text('Karl Voss sang "High Water".\n')
    result, model = asked_once("What did Karl Voss sing?", "High Water", "sang", folder)
    assert "sang 'High Water'" in model.requests[0].messages[1].content
    assert [each.text for each in result.citations] == ['Karl Voss sang "High Water".']


def test_steps_that_leave_out_a_lookup_are_declined(folder):
    script = {
        SPLIT: {"tasks": ["Who directed Green Glass?", "Where was #1 born?"]},
        "Task: Who directed": citing("Omar Haddad", "directed by Omar"),
        "Task: Where was Omar": citing("Tunis", "born in Tunis"),
        "Task:": NO,
        "Answer the goal": "Tunis",
    }
    result, _ = small("What is the birthplace of the director of Green Glass?", script, folder)
    assert answer_of(result) == "Tunis [glass.md:3][omar.md:3]"
    assert answer_of(small("Where was the filmmaker who directed Green Glass born?", script, folder)[0])
    assert small("Who is the mayor of the town where Green Glass's director was born?", script, folder)[0].declined
    assert small("Who is the mayor of the birthplace of the director of Green Glass?", script, folder)[0].declined
    assert small("Where was the director of Green Glass buried?", script, folder)[0].declined


@pytest.mark.parametrize(
    ("order", "answer"),
    [("born first", "Green Glass"), ("born later", "Low Tide"), ("died first", "Low Tide")],
)
def test_code_orders_two_dates(folder, order, answer):
    script = {
        SPLIT: {
            "tasks": ["Who directed Low Tide?", "Who directed Green Glass?", "When was #1 born?", "When was #2 born?"]
        },
        "Task: Who directed Low": citing("Ines Moreau", "directed by Ines"),
        "Task: Who directed Green": citing("Omar Haddad", "directed by Omar"),
        "Task: When was Ines": citing("4 May 1950", "Ines Moreau \\(4"),
        "Task: When was Omar": citing("2 April 1948", "born in Tunis"),
        "Task: When did Ines": citing("9 June 2011", "Ines Moreau \\(4"),
        "Task: When did Omar": citing("2019", "born in Tunis"),
    }
    result, _ = small(f"Which film has the director {order}, Low Tide or Green Glass?", script, folder)
    assert answer_of(result) == answer


@pytest.mark.parametrize(
    ("goal", "facts"),
    [
        ("Which film came out first, Low Tide or Green Glass?", "Green Glass: 2004. Low Tide: 1998."),
        ("Which film came out first, Low Tide or Green Glass?", "Green Bottle Glass: 2004. Low Tide: 1998."),
        ("Did Green Glass or Low Tide come out earlier?", "Green Glass: 2004. Low Tide: 1998."),
    ],
)
def test_a_choice_follows_the_dates_that_the_model_noted(folder, goal, facts):
    result, _ = small(goal, [{"facts": facts, "answer": "Green Glass"}], folder)
    assert answer_of(result) == "Low Tide"


@pytest.mark.parametrize(
    ("goal", "first", "second", "answer"),
    [
        ("Does Elm Hall at Stoke or Corve's Oak House have more rooms?", "151", "about 1,501", "Corve's Oak House"),
        ("Which has fewer rooms, Elm Hall or Oak House?", "90 rooms", "120 rooms", "Elm Hall"),
        ("Is Elm Hall or Oak House taller?", "9.5 m", "12 m", "Oak House"),
        ("Is Elm Hall or Oak House taller?", "30 ft", "12 m", ""),
        ("Is Elm Hall or Oak House taller?", "30 ft 2 in", "12 ft", ""),
        ("Is Elm Hall or Oak House bigger?", "1950", "1820", ""),
        ("Is Elm Hall or Oak House bigger?", "built in 1950 by Ann", "built in 1820 by Bob", ""),
        ("Is Elm Hall or Oak House bigger?", "4th largest", "5th largest", ""),
        ("Is Elm Hall or Oak House more famous?", "3", "4", ""),
    ],
)
def test_code_orders_two_amounts_of_one_unit(goal, first, second, answer):
    steps = {
        "1": Step("How large is Elm Hall at Stoke?", first, ()),
        "2": Step("How large is Corve's Oak House?", second, ()),
    }
    assert conclusion(Question(goal), steps) == answer


def test_a_split_that_only_repeats_the_goal_is_not_sent_back(folder):
    _, model = asked_once("Where was the director of Low Tide educated?", "Ines Moreau", "directed by Ines", folder)
    assert len(said(model, SPLIT)) == 1


def test_a_long_question_is_not_evidence_for_its_answer(folder):
    goal = f"{'We are planning a season of films for the autumn. ' * 4}Was Karl Voss knighted or was he not?"
    reply = {"facts": "Karl Voss was knighted.", "answer": "knighted"}
    result, model = small(goal, {SPLIT: {"tasks": [goal, "Why?"]}, "Task:": reply}, folder)
    assert result.declined and model.requests


@pytest.mark.parametrize(
    ("goal", "indirect"),
    [
        ("When is the deadline of Project Heron?", False),
        ("Where is the head office of Acme located?", False),
        ("What is the date of birth of Ann Lee?", False),
        ("Who served as the chair of Acme?", False),
        ("Where was the founder of Acme born?", True),
        ("When was Acme's founder hired?", True),
        ("What is the date of birth of the founder of Acme?", True),
        ("Who is the father of the founder of Acme?", True),
        ("When did the group Acme is part of close?", True),
    ],
)
def test_a_question_about_something_that_it_only_describes(goal, indirect):
    assert Question(goal).is_indirect == indirect


OFFICE = {
    "lease.txt": "This lease is between Harbor Estates and Northwind.\n\nEither party may give 3 months' notice.\n",
    "suppliers.md": "| supplier | phone |\n|---|---|\n| Harbor Estates | 555-0101 |\n| Bluefin Hosting | 555-0177 |\n",
    "staff.md": "Lena Fischer runs Finance. She sits in Berlin.\n\nDana Whitfield reports to Lena Fischer.\n",
}


@pytest.mark.parametrize(
    ("goal", "answer", "words", "counts"),
    [
        ("What is the notice period of Northwind's lease?", "3 months", "Either party", True),
        ("Where does Dana's manager sit?", "Berlin", "sits in", True),
        ("Where does Dana Whitfield sit?", "Berlin", "sits in", False),
        ("What is the phone number of Bluefin Hosting?", "555-0101", "555-0101", False),
        ("Where do contractors send their weekly reports?", "Berlin", "sits in", False),
    ],
)
def test_the_checks_hold_for_contracts_tables_and_notes(tmp_path, goal, answer, words, counts):
    for name, text in OFFICE.items():
        (tmp_path / name).write_text(text)
    result, model = asked_once(goal, answer, words, tmp_path)
    assert words in model.requests[0].messages[1].content
    assert answer_of(result) == (answer if counts else None)
