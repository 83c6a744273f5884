"""Both stores keep each user's memory apart."""

from chargehand import Memory
from tests.team.test_users import Helpline


def test_each_user_recalls_their_own_and_what_is_for_everyone(location):
    Memory().add("helpline", "The delivery address is never a box number.")
    helpline = Helpline(memory=True)
    helpline.prompts(user="ann")
    bob, ann = helpline.prompts(user="bob"), helpline.prompts(user="ann")
    assert [word in told for told in (bob, ann) for word in ("box number", "Elm")] == [True, False, True, True]
    assert [each.user for each in Memory().list(query="delivery", user="bob")] == ["bob"]
