"""What a report on several files cites, marks and lists as its sources."""

import pytest

from chargehand import Supervisor, Worker, load_team
from chargehand.agent.evidence.amounts import KnownAmounts
from chargehand.agent.evidence.attribution import Attribution
from chargehand.agent.evidence.citations import with_plain_citations
from chargehand.agent.evidence.marks import cite
from chargehand.contracts.messages import Passage
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files

QUOTES = ["Acme pays in 10 days.", "Status: signed", "Bolt pays in 30 days.", "Status: signed"]


@pytest.fixture
def report(tmp_path):
    (tmp_path / "acme.txt").write_text("Acme pays in 10 days.\nStatus: signed\n")
    (tmp_path / "bolt.txt").write_text("Bolt pays in 30 days.\nStatus: signed\n")

    def report(answer, quotes=QUOTES):
        found = {"answer": "Acme signed first. Bolt signed too.", "evidence": [{"quote": each} for each in quotes]}
        model = ScriptedModel([[call("read_file", path="acme.txt"), call("read_file", path="bolt.txt")], found])
        reader = Worker("reader", model=model, tools=[files(tmp_path)], evidence="required")
        team = Supervisor("t", workers=[reader], model=ScriptedModel([answer], name="writer"), cite=True)
        return team.run("Compare the contracts", plan=[{"id": "a", "worker": "reader", "objective": "Read them"}])

    return report


@pytest.mark.parametrize(
    ("order", "labels"),
    [
        ([0, 1, 2, 3], ["acme.txt:1", "acme.txt:2", "bolt.txt:1", "bolt.txt:2"]),
        ([1, 0, 3, 2], ["acme.txt:2", "acme.txt:1", "bolt.txt:2", "bolt.txt:1"]),
        ([2, 3], ["bolt.txt:1", "bolt.txt:2"]),
    ],
)
def test_a_quote_that_two_files_have_goes_with_its_neighbours(report, order, labels):
    result = report("Bolt pays in 30 days [bolt.txt:1].", [QUOTES[at] for at in order])
    assert [each.label for each in result.tasks[0].evidence] == labels


def test_the_sources_line_has_only_the_cited_files(report):
    result = report("Bolt pays in 30 days [bolt.txt:1].")
    assert (result.output.partition("\n\n")[2], result.sources) == ("Sources: bolt.txt", ("acme.txt", "bolt.txt"))


@pytest.mark.parametrize(
    ("text", "marked"),
    [
        ("- Acme is bankrupt{}. It pays in 10 days [acme.txt:1].", True),
        ("- **Risk.** The owner fled the country{}. Acme pays in 10 days [acme.txt:1].", True),
        ("Both firms were fined for fraud{}:\n- Acme pays in 10 days [acme.txt:1].", True),
        ("Acme is bankrupt{}:\n- It pays in 10 days [acme.txt:1].", True),
        ("Acme pays in 10 days [acme.txt:1]. The results do not say why, but it is bankrupt{}.", True),
        ("- **Early Payer.** Acme signed its contract{}. It pays in 10 days [acme.txt:1].", False),
        ("Here are the main differences between the two contracts{}:\n- Acme pays in 10 days [acme.txt:1].", False),
        ("Les différences principales{}:\n- Acme pays in 10 days [acme.txt:1].", False),
        ("Acme pays in 10 days [acme.txt:1]. The results do not say who signed for Acme{}.", False),
    ],
)
def test_an_invention_needs_no_new_name_or_number_to_be_marked(report, text, marked):
    assert report(text.format("")).output == text.format(" [no evidence]" * marked) + "\n\nSources: acme.txt"


TERMS = {
    "acme.md": ["Signed on 2024-03-05 by Marta Okafor.", "Payment is due in 10 days.", "The fee is $1,200,000."],
    "bolt.md": ["Disputes go to arbitration in Lisbon.", "Payment is due in 30 days.", "The fee is $450,000."],
}
FOUND = [Passage(name, text, line) for name, lines in TERMS.items() for line, text in enumerate(lines, 1)]


def checked(text):
    attribution = Attribution(FOUND, "Compare the contracts of Acme and Bolt")
    return cite(with_plain_citations(text, FOUND), FOUND, attribution).text


@pytest.mark.parametrize(
    "text",
    [
        "## 1. Key Terms\n\nThe table below compares the two contracts.\n\n- **Acme**\n  - 10 days [acme.md:2]",
        "| Term | Acme |\n|-|-|\n| **Payment Window** | Net 10 [acme.md:2] |\n| Governing Law | Not stated |",
        "| # | Fee | |\n|-|-|-|\n| 1 | $1.2M | [acme.md:3] |\n| 2 | $450K | [bolt.md:3] |\n| Total | $1,650,000 | |",
        "| Acme | $1,200,000 [acme.md:3] |\n| Bolt | $450,000 [bolt.md:3] |\n| Total | $1,750,000{} |",
        "| Acme | 10 days [acme.md:2] |\n| Cedar{} | 30 days [bolt.md:2] |",
        "They cost $1.65 million, of which Acme is 73%, or $750,000 more [acme.md:3][bolt.md:3].",
        "They cost $1,750,000 [acme.md:3][bolt.md:3]{}.",
        "Acme is due in 30 days [acme.md:2]{}. Bolt is due in 30 days [bolt.md:2].",
        "Bolt allows 20 days more [bolt.md:2]. Acme allows 10 days [acme.md:2].",
        "It was signed on 5 Mar. 2024 [acme.md:1]. It costs approx. USD 1,200,000 [acme.md:3].",
        "Disputes go to arbitration in Paris [bolt.md:1]{}.",
        "Le contrat prévoit un arbitrage à Lisbonne [bolt.md:1]. 年费是45万美元[bolt.md:3]。",
        "Acme is due in 10 days [acme.md:2]; the company went bankrupt soon afterwards{}.",
        "## Acme went bankrupt after a scandal{}\n\nAcme went bankrupt{}:\n- It is due in 10 days [acme.md:2]",
        "Bolt's terms [bolt.md:2]:\n- Payment in 30 days\n- Free delivery{}\n\nPayment is due in 30 days{}.",
        "Acme's payment is due in 10 days. Its payment is not due{}. The fee is $1,200,000 [acme.md:2][acme.md:3].",
        "It is due in 10 days [acme.md:2].\n\n**Note:** No cap was found for Bolt, so the two can't be compared.",
        "Die Unterschiede sind:\n\n| Acme | 10 Tage | [acme.md:2] |\n| Bolt | Gericht in Lissabon [bolt.md:1] |",
        "Die Gebühr ist 1,2 Mio. $ [acme.md:3]. Плата 1,2 млн [acme.md:3]. Die Frist ist 40 Tage [acme.md:2]{}.",
        "Voici les différences :\n- 10 jours [acme.md:2]\n- Livraison gratuite{}",
        "| Acme | $1,200,000 [acme.md:3] | 72.7% |\n| Bolt | $450,000 [bolt.md:3] | 37.3%{} |",
        "| Acme | 10 days |\n| Bolt | 40 days{} |\n\nSource: [acme.md:2]",
        "The fee is $1,200,000 [acme.md:3]. Acme's fee is €1,200,000 [acme.md:3]{}.",
        "Acme is due in 10 weeks [acme.md:2]{}. Acme's fee rose by 30% [acme.md:3]{}.",
        "It was signed on 3 May 2024 [acme.md:1]{}.",
        "Bolt's disputes go to Marta Okafor [bolt.md:1]{}.",
        "Acme was fined for fraud and its chief executive resigned [acme.md:2]{}.",
        "Acme is due in 10 days [acme.md:2], which drove its supplier bankrupt{}.",
        "Disputes do not go to arbitration [bolt.md:1]{}. Disputes never reach a court [bolt.md:1].",
        "*Table 1: Fees by vendor*\n\n| Acme | $1,200,000 [acme.md:3] |",
        "> **Bottom line:** Bolt is cheaper [acme.md:3][bolt.md:3].",
        "- **Acme defrauded its customers.**{} Its fee is $1,200,000 [acme.md:3].",
        "**Acme is by far the more expensive of the two vendors.** Its fee is $1,200,000 [acme.md:3].",
    ],
)
def test_a_report_is_marked_only_where_it_claims_more_than_its_quotes(text):
    assert checked(text.replace("{}", "")) == text.replace("{}", " [no evidence]")


@pytest.mark.parametrize(
    "written",
    [
        "[acme.md:2, 3].",
        "[acme.md:2-3].",
        "[Source: acme.md:2 and acme.md, line 3].",
        "`[acme.md:2]`[**acme.md:3**].",
        "(acme.md:2; acme.md:3).",
        "\u3010acme.md:2\u3011[[acme.md:3]].",
        "[^1][^2].\n\n[^1]: acme.md:2\n[^2]: [acme.md:3]",
        "[^due][^fee].\n\n[^due]: acme.md:2\n[^fee]: acme.md:3",
        "[1, 2].\n\n**References**\n1. acme.md:2\n2. acme.md:3",
        "[acme.md:2](acme.md#L2)[acme.md:3](acme.md#L3).",
        "[acme.md:2][acme.md:3].\n\n## Sources\n- acme.md",
    ],
)
def test_a_citation_may_be_written_in_other_ways(written):
    assert checked(f"Acme's fee is due in 10 days {written}") == "Acme's fee is due in 10 days [acme.md:2][acme.md:3]."


@pytest.fixture
def ask(tmp_path):
    for name, lines in TERMS.items():
        (tmp_path / name).write_text("\n".join(lines))

    def ask(replies, goal="Who audits Acme?", **options):
        model = ScriptedModel(replies)
        return load_team("research").run(goal, files=tmp_path, model=model, **options), model

    return ask


READ = {"evidence": [{"quote": "Payment is due in 10 days."}], "answer": "In 10 days"}
PLAN = [{"id": each, "worker": "reader", "objective": f"When is payment due, {each}?"} for each in "ab"]
DUE = "Payment is due in 10 days [acme.md:2]."


@pytest.mark.parametrize(
    ("reply", "declined", "calls"),
    [
        ({"answer": DUE, "missing": "Tarkastajasta ei kerrota.", "answered": False}, True, 1),
        ({"answer": "", "missing": "Tarkastajasta ei kerrota.", "answered": False}, True, 1),
        ({"answer": DUE, "missing": "Tarkastajasta ei kerrota.", "answered": True}, False, 1),
        (f"Tarkastajasta ei kerrota [acme.md:2]. {DUE}", True, 2),
    ],
)
def test_the_supervisor_declines_by_its_verdict_and_not_by_its_wording(ask, reply, declined, calls):
    result, model = ask({"Answer the goal": reply, "Task:": READ}, plan=PLAN)
    assert (result.declined, result.output.startswith("Not answered.")) == (declined, declined)
    assert "Tarkastajasta ei kerrota" in result.output and "[no evidence]" not in result.output
    assert len(model.requests) - len(PLAN) == calls


def test_a_lone_readers_answer_is_cited_to_the_sentence_that_states_it_and_is_not_invented(ask):
    replies = [READ | {"answer": "Otto Berg"}, READ | {"answer": "Marta Okafor"}]
    result, model = ask(replies, "Who signed for Acme?")
    assert "Nothing that you were shown has Berg" in model.requests[1].messages[-1].content
    assert (result.status, [each.label for each in result.citations]) == ("succeeded", ["acme.md:2", "acme.md:1"])


def test_a_count_must_be_that_of_its_own_row():
    table = [Passage("task n", "| Final | 14 |\n| Draft | 4 |\n| Active | 2 |\n| Deferred | 1 |\nFrom 21 rows.")]
    text = "| Final | 4 [task n]{} |\n| Draft | 4 [task n] | 19% |\n| Active | 3 [task n]{} |"
    assert cite(text.format("", ""), table, Attribution(table, "")).text == text.format(*[" [no evidence]"] * 2)


@pytest.mark.parametrize(
    ("quotes", "right", "wrong"),
    [
        (["| Final | 14 |\n| Draft | 4 |"], "14 are Final", "4 are Final"),
        (["Interest is 1.5% a month."], "It is 18% a year", "It is 20% a year"),
        (["It costs $400 a year."], "Three years cost $1,200", "Three years cost $1,500"),
        (["Give 90 days' notice."], "It takes 3 months", "It takes 5 months"),
        (["Opened 2023-11-20", "Closed 2024-03-05"], "It took 106 days", "It took 116 days"),
        (["$1,200", "$450", "$300"], "The first is 61.5% of all", "The first is 66.5% of all"),
    ],
)
def test_a_value_must_be_that_of_its_quotes_or_follow_from_them(quotes, right, wrong):
    found = [Passage("a.md", text, line) for line, text in enumerate(quotes, 1)]
    labels = "".join(f"[{each.label}]" for each in found)
    marks = [cite(f"{each} {labels}.", found, Attribution(found, "")).marked for each in (right, wrong)]
    assert marks == [False, True]


def test_a_field_must_have_the_value_that_is_quoted_for_it():
    found = [Passage("a.md", "Status: Final", 1), Passage("b.md", "Status: Draft", 1)]
    text = "| a | Accepted [a.md:1]{} |\n| b | Draft [b.md:1] |\n\nIts status is Draft [a.md:1]{}."
    assert cite(text.format("", ""), found, Attribution(found, "")).text == text.format(*[" [no evidence]"] * 2)


def test_a_marked_statement_goes_back_once_and_a_marked_answer_is_declined(ask):
    reply = {"answer": f"Its auditor is Otto Berg [acme.md:2]. {DUE}", "missing": "", "answered": True}
    result, model = ask({"Answer the goal": reply, "Task:": READ}, plan=PLAN)
    assert "- Its auditor is Otto Berg [acme.md:2] [no evidence]." in model.requests[-1].messages[-1].content
    assert result.declined and len(model.requests) == len(PLAN) + 2


def test_a_supervisor_that_passes_over_a_readers_decline_does_not_succeed(ask):
    declined = READ | {"answer": "Not answered.", "answered": False}
    reply = {"answer": DUE, "missing": "", "answered": True}
    script = {"Answer the goal": reply, "due, a?": READ, "Task:": declined, "": {"tasks": []}}
    assert ask(script, plan=PLAN)[0].status == "partial"


@pytest.mark.parametrize(
    "said", ["It is due in 10 days, but the documents don't name an auditor.", f"{DUE} The firm went bankrupt."]
)
def test_a_lone_readers_partial_or_half_cited_text_goes_to_the_supervisor(ask, said):
    reply = {"answer": DUE, "missing": "No auditor is named.", "answered": False}
    result, _ = ask({"Answer the goal": reply, "Task:": READ | {"answer": said}}, plan=PLAN[:1])
    assert result.declined and "bankrupt" not in result.output


def test_a_sum_that_the_writer_worked_out_is_known():
    known = KnownAmounts("north: 1,250 units; south: 300 units")
    answer = "North sold 1,250 and south 300, so 1,550 in all and not 1,560."
    assert known.lacks(answer, context=answer) == ["1,560"]
