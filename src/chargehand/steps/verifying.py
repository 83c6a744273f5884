"""The verifier's errand: it judges whether a worker's evidence supports its output, and whether the task is done."""

from collections.abc import Sequence

from chargehand.contracts.messages import Passage, Schema
from chargehand.contracts.plans import Outcome
from chargehand.steps import evidence
from chargehand.steps.errand import Errand, Opening
from chargehand.steps.loose_json import unwrap, without_thinking
from chargehand.steps.shapes import Invalid
from chargehand.steps.transcripts import as_data
from chargehand.steps.wording import as_text, compact, prompt, section

_FAULTS = {"supported": "the evidence does not support the output", "done": "the task is not done"}


class Verifying(Errand):
    async def opening(self) -> Opening | Outcome:
        draft, values = self.job.draft, self.desk.values
        assert draft is not None
        if not self._questions():
            return draft
        quotes = "\n".join(f"[{each.label}] {each.text}" for each in evidence.stored(values, draft.evidence))
        system = prompt("verify", form=compact(dict.fromkeys(self._questions(), "yes or no") | {"reason": "..."}))
        user = prompt(
            "verify_task",
            objective=self.objective(),
            item=section("Item", as_text(values.get(self.job.item)) if self.job.has_item else ""),
            done=section("Done when", self.packet.done_criteria),
            evidence=section("Evidence", quotes and as_data(quotes)),
            output=as_data(as_text(values.get(draft.output))),
        )
        return Opening(system, user)

    def schema(self, seen: Sequence[Passage]) -> Schema:
        properties: Schema = {key: {"enum": ["yes", "no"]} for key in self._questions()}
        properties["reason"] = {"type": "string", "maxLength": 100 if self.small else 600}
        return {"type": "object", "properties": properties, "required": list(properties)}

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome:
        said = unwrap(without_thinking(reply))
        said = said if isinstance(said, dict) else {}
        words = {key: str(said.get(key)).lower() for key in self._questions()}
        if any(word not in ("yes", "no", "true", "false") for word in words.values()):
            raise Invalid(f"The verifier must answer yes or no for: {', '.join(words)}.")
        if faults := [_FAULTS[key] for key, word in words.items() if word in ("no", "false")]:
            raise Invalid(
                f"The verifier found that {' and '.join(faults)}. {said.get('reason', '')}".strip(), "unsupported"
            )
        assert self.job.draft is not None
        return self.job.draft

    def _questions(self) -> list[str]:
        asked = {"supported": self.job.draft and self.job.draft.evidence, "done": self.packet.done_criteria}
        return [key for key, applies in asked.items() if applies]
