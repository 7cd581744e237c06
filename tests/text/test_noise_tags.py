import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainloom.text.noise_tags import remove_noise_tags


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[noise] a <UNK> b !SIL", "a b"),
        ("a [vocalized-noise], b {breath} (Laughter)", "a, b"),
        ("a[background noise]b <no speech> ++UH++ %HESITATION", "a b"),
        ("A <COMMA> B <QUESTIONMARK>", "A, B?"),
        ("a <foreign>bonjour</foreign> b", "a bonjour b"),
        ("a (noise) b (Music), c (background noise)", "a b, c"),
        ("да [ШУМ] нет [speaker_change]", "да нет"),
    ],
)
def test_tags_are_removed(text, expected):
    untagged = remove_noise_tags(text)
    assert (untagged.text, untagged.bracketed) == (expected, [])


@pytest.mark.parametrize(
    ("text", "bracketed"),
    [
        ("he saw [the] man, and [I] did", ["[the]", "[I]"]),
        ("(door slams) the (FBI) (foreign policy)", ["(door slams)", "(FBI)", "(foreign policy)"]),
        ("HE SAW [THE] MAN", ["[THE]"]),
        ("영화 <기생충> 봤어", ["<기생충>"]),
        (
            "[laughter-yes] [and the music played on]",
            ["[laughter-yes]", "[and the music played on]"],
        ),
        (" <<oui>> 1 < 2 > 0 STOP!SILENCE ", []),
    ],
)
def test_words_that_may_be_spoken_stay(text, bracketed):
    assert remove_noise_tags(text) == (text, [], bracketed)


@given(st.lists(st.sampled_from(["a", "үг", "[so]", "[noise]", "<unk>", "!SIL"])))
def test_every_word_is_kept_or_counted(words):
    text, tags, _ = remove_noise_tags(" ".join(words))
    assert text.split() == [word for word in words if word in ("a", "үг", "[so]")]
    assert len(tags) == len(words) - len(text.split())
