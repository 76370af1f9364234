"""What a search knows of English, beyond the stemmer."""

import re

QUESTION_FRAME = re.compile(
    r"(?i)\b(?:(?:what|which) (?:kind|type|sort)s? of|how (?:many times|many|much|long|often))\b"
)
"""The words that ask a question, which its answer does not have."""

_STOP_WORDS = """
    a about after all also am an and any are as at be been before being both but by can could d did
    didn do does doesn doing don during each for from had has have having he her here hers him his
    how i if in into is it its just ll m me might my no not of on or our re s she should so some
    such t than that the their them then there these they this those to too ve was we were what
    when where which while who whom whose why will with would you your
"""

# Each word, then its irregular forms. Forms that are also other words are left out.
_IRREGULAR = """
    become became, begin began begun, break broke broken, bring brought, build built, buy bought,
    catch caught, child children, choose chose chosen, come came, deal dealt, draw drew drawn,
    drink drank, drive drove driven, eat ate eaten, fall fell fallen, feel felt, fight fought,
    find found, fly flew flown, foot feet, forget forgot forgotten, freeze froze frozen,
    get got gotten, give gave given, go went gone goes, grow grew grown, hang hung, hear heard,
    hide hid hidden, hold held, index indices, keep kept, know knew known, lead led, lose lost,
    make made, man men, matrix matrices, mean meant, meet met, mouse mice,
    override overrode overridden, overwrite overwrote overwritten, pay paid, person people,
    rebuild rebuilt, rewrite rewrote rewritten, ride rode ridden, run ran, say said, see saw seen,
    sell sold, send sent, shoot shot, show shown, sing sang sung, sit sat, sleep slept,
    speak spoke spoken, spend spent, stand stood, steal stole stolen, stick stuck, swim swam,
    take took taken, teach taught, tell told, think thought, throw threw thrown,
    understand understood, wake woke, wear wore worn, win won, woman women, write wrote written
"""

STOP_WORDS = frozenset(_STOP_WORDS.split())
BASE_FORMS = {
    form: base for base, *forms in map(str.split, _IRREGULAR.split(",")) for form in forms
}
