import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainloom.text.alphabet import Alphabet
from trainloom.text.normalize import normalize


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("  Hello,\tWORLD!\u00a0 ", "hello world"),
        ("‘Don’t’ - well-known", "don't well known"),
        ("Сайн байна уу? Өнөөдөр", "сайн байна уу өнөөдөр"),
        ("е\u0308ж", "ёж"),
        ("नमस्ते, दुनिया।", "नमस्ते दुनिया"),
        ("น้ำใจ", "น้ำใจ"),
        ("می\u200cروم، \u200fآیا؟", "می\u200cروم آیا"),
        ("\u1112\u1161\u11ab 글.", "한 글"),
        ("Ọ̀rọ̀", "ọ̀rọ̀"),
        ("İyi", "iyi"),
        ("Oʻgʻil bog‘ tog’ ko'cha 42", "o'g'il bog' tog' ko'cha 42"),
        ("La col·lecció · és", "la col·lecció és"),
        ("ko:ji: End.Next", "ko:ji end next"),
        ('צה"ל, ג׳ון "וכו׳"', 'צה"ל ג׳ון וכו׳'),
        ("Ինչո՞ւ։", "ինչո՞ւ"),
        ("他说：‘你好’啊", "他说 你好 啊"),
        ("’Yan ʻōlelo", "'yan 'ōlelo"),
        ("He said, 'the boys' toys,' and ‘go!’ ' left", "he said the boys' toys and go left"),
        ("'a 'b' c'", "a b c"),
        ("soft\u00adware", "software"),
        ("...", ""),
    ],
)
def test_spelling_stays_and_punctuation_goes(written, spoken):
    assert normalize(written) == spoken


def test_options():
    assert normalize("Ta'-b, 5%]!", lowercase=False, keep="-%]'") == "Ta'-b 5%]"
    assert normalize("Hawaiʻi’s", keep="ʻ") == "hawaiʻi's"
    assert normalize("‘a b’", keep="'") == "'a b'"


def test_version_1_is_as_released():
    assert normalize("Col·lecció oʻg‘il bog‘", version=1) == "col lecció oʻg'il bog"


@given(
    st.text(st.characters(exclude_characters="ʻʼʽ")) | st.text("a'’·: \u200c\u200d\u0301\u00ad.İ")
)
def test_normalising_twice_changes_nothing_and_the_alphabet_spells_it(text):
    once = normalize(text)
    assert normalize(once) == once
    alphabet = Alphabet.from_assets(Alphabet.fit([once]).to_assets())
    assert alphabet.decode(alphabet.encode(once)) == once
