"""Recognizes a text that declines to answer, and writes one from a team's results."""

import re
from collections.abc import Sequence

from chargehand.agent.templates import section

NOT_ANSWERED = "Not answered."
"""Opens an answer that declines. A capable model is told to write it, in any language."""
_SOURCES = (
    r"(?:documents?|documentation|passages?|sources?|results?|files?|texts?|folder|evidence|information|context"
    r"|materials?|search(?:es)?|excerpts?|findings|data|workers?|readers?)"
)
_GIVEN = r"(?:provided|given|available|supplied|retrieved|search|above|workers')"
_THE_SOURCES = rf"(?:(?:the|these|those|your|our|my|any|any of the) )?(?:{_GIVEN} )*{_SOURCES}(?: {_GIVEN})?"
_TELL = r"(?:say|state|mention|specify|tell|indicate|answer|settle|identify|name|address|cover|discuss|give|provide)"
_TOLD = r"(?:stated|mentioned|specified|given|provided|found|available|known|determined|answered|named|covered|listed)"
_HEDGE = r"(?:\w+ly )?"
_OPENINGS = (
    "unanswered|nicht beantwortet|unbeantwortet|sans réponse|pas de réponse|non répondu|sin respuesta|no respondid[oa]"
    "|sem resposta|não respondid[oa]|senza risposta|nessuna risposta|niet beantwoord"
    "|нет ответа|未回答|无法回答|回答できません"
)
"""`NOT_ANSWERED` as a model translates it, though it is told not to."""
_IN_OTHER_LANGUAGES = (
    r"^(?:leider )?(?:die|in den|aus den) (?:\w+ )?(?:dokumenten?|quellen|unterlagen|ergebnissen?) (?:(?:nennen|sagen"
    r"|erwähnen|beantworten|geht|steht)\b[^,]*\b(?:nichts?|kein\w*)|\w+ (?:\w+ )?keine (?:angabe|information|antwort))",
    r"^les (?:documents|sources|résultats)(?: \w+)? n(?:e |['\u2019])(?:dis|mentionn|précis|indiqu|répond|permett)ent",
    r"^(?:l[oa]s|[oa]s) (?:documentos|fuentes|fontes|resultados)(?: \w+)? (?:no|não) "
    r"(?:dicen|dizem|(?:mencion|indic|especific|inform)a[nm]|responde[nm])",
    r"^(?:i documenti|le fonti|i risultati)(?: \w+)? non (?:dicono|menzionano|indicano|specificano|riportano)",
    r"^de (?:documenten|bronnen|resultaten) (?:zeggen|vermelden|noemen) (?:niets?|geen)\b",
    "^в (?:документах|источниках) (?:не (?:указан|сказан|говорится|упомина)|нет (?:информации|сведений|данных))",
    "^(?:文档|文件|资料)中?(?:没有|未|并未)(?:提到|提及|说明)",
    "^(?:文書|資料|ドキュメント)には.{0,40}(?:記載|情報)(?:されていません|[はが]ありません)",
)
_NO_ANSWER = re.compile(
    "|".join(
        (
            rf"^(?:{_OPENINGS})(?:$|[,;:\u3001\uff0c\uff1a])|^not answered\b",
            *_IN_OTHER_LANGUAGES,
            rf"^(?:\w+ly, )?{_THE_SOURCES} (?:leaves? (?:\w+ ){{1,2}}(?:open|unanswered)|offers? no "
            r"(?:answer|information)|makes? no mention"
            r"|(?:is|are) (?:insufficient|inconclusive|not (?:enough|sufficient)))\b",
            r"^(?:this|the|your) question (?:can not be \w+|(?:is|remains) (?:open|unanswered|unanswerable))\b",
            rf"^(?:unknown|unclear|n/a|no answer|no (?:information|data|mention)|not {_HEDGE}{_TOLD})$",
            rf"(?:^|, |\bbut ){_THE_SOURCES} (?:(?:do|does|did) not {_HEDGE}{_TELL}|never {_TELL}s?|(?:is|are) silent"
            r"|says? nothing|(?:(?:do|does|did) not (?:contain|include|have)|lacks?|(?:contains?|gives?|ha(?:s|ve)) no)"
            r" (?:\w+ ){0,2}(?:information|answer|mention|details?|it))\b",
            rf"^(?:none of {_THE_SOURCES}|no {_SOURCES}|nothing in {_THE_SOURCES}) {_HEDGE}{_TELL}(?:e?s)?\b",
            rf"\bnot {_HEDGE}(?:be )?(?:{_TOLD} )?(?:anywhere )?(?:in|from) (?:the|these|any)(?: of the)? "
            rf"(?:{_GIVEN} )*(?:documents|passages?|sources|results|files|text|context|information)"
            rf"(?: {_GIVEN})?(?:$|[,;:])",
            r"\b(?:i|we) (?:(?:do|did|could|can) not|(?:am|are|was|were) (?:unable|not able) to) "
            r"(?:know|find|determine|answer|tell|say|locate|confirm)\b",
            r"\b(?:i|we) (?:found|have|see) (?:no|nothing)\b (?:information|answer|mention|about|on)\b",
            r"(?:^|\bthere (?:is|was) )(?:no|not enough|insufficient) (?:\w+ )?(?:information|mention|answer) "
            r"(?:about|on|of|in|to|is|was|regarding|available|provided|given)\b",
            r"\b(?:can|could) not be (?:determined|answered)(?:$| from| based| with)",
            r"^(?:it is )?(?:not possible|impossible|unable) to (?:determine|answer|tell|say)\b",
            rf"^the answer (?:is|was) (?:unknown|not {_TOLD})\b",
            r"\b(?:is|are) not (?:explicitly |directly )?(?:stated|mentioned|specified)$",
        )
    )
)
_SENTENCE_END = re.compile(r"(?<=\w\w)[.!?](?:\s|$)|[\n\u3002]")
_QUOTED = re.compile(r'"[^"\n]{1,200}"|“[^”\n]{1,200}”')
_ANSWER_THEN_GAP = re.compile(r"\]\W*(?:but|although|though|however|while|and)\b|\];")


def says_no_answer(text: str) -> bool:
    """Whether a text opens by saying that there is no answer. One that answers and then notes a gap does not.

    It knows many wordings in English, and the plainest in a few other languages.
    """
    body = re.sub(r"\A(?:\s*#+ (?!not answered)[^\n]*\n)+", "", text[:2000], flags=re.IGNORECASE)
    first = _ANSWER_THEN_GAP.split(_SENTENCE_END.split(body.strip(), maxsplit=1)[0])[0]
    first = re.sub(r"\[[^\]]*\]?|[*_#]", "", _QUOTED.sub("it", first) if first[:1] != '"' else first).casefold()
    first = re.sub(r"can(?:not|['\u2019]t)", "can not", first)
    first = re.sub(r"n['\u2019]t\b", " not", first)
    return bool(_NO_ANSWER.search(" ".join(first.split()).strip(' ."')))


def decline_text(found: Sequence[str], missing: Sequence[str]) -> str:
    """An answer that lists what the sources gave and what they did not."""
    parts = (
        f"{NOT_ANSWERED} The sources don't settle the question.",
        section("Found", "\n".join(f"- {each}" for each in found) or "- Nothing that answers a part of it."),
        section("Missing", "\n".join(f"- {each}" for each in missing)),
    )
    return "\n\n".join(part.strip() for part in parts if part)
