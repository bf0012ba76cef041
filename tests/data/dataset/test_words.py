import random
import string

import pytest

from regionfeat.data.dataset.words import caption_text, caption_tokens, tokenise


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Is x < 3, or x >= -3.5?", "is x < 3 or x > = - 3.5"),
        ("Is it B+ or B-? 5-3 != 2^3", "is it b + or b - 5 - 3 ! = 2 ^ 3"),
        ("$5 or 5% at 20°C, .5 km/h & #1", "$ 5 or 5 % at 20 ° c .5 km / h & # 1"),
        ("An X-ray and/or a 3-way -- no", "an x ray and or a 3 way no"),
        ("10² or 2½ or \u22125", "10 ² or 2 ½ or - 5"),
        ("लड़की कहाँ है?", "लड़की कहाँ है"),
        ("ছবিতে কয়টি বিড়াল আছে?", "ছবিতে কয়টি বিড়াল আছে"),
        ("مَا لَوْنُ؟", "مَا لَوْنُ"),
        ("\u200fمی\u200cخورد", "می\u200cخورد"),
        ("图片里有2只cat\uff1f", "图 片 里 有 2 只 cat"),
        ("テーブルの上に何が。", "テーブル の 上 に 何 が"),
        ("น้ำสีอะไร", "น้ำ สี อ ะ ไ ร"),
        ("고양이는 몇 마리?", "고양이는 몇 마리"),
        ("\uff23\uff21\uff26E\u0301", "café"),
    ],
)
def test_questions_keep_their_symbols_and_marks(text, words):
    assert tokenise(text) == words.split()


@pytest.mark.parametrize(
    ("text", "words", "written"),
    [
        ("一只猫\uff0c在「桌子」上。", "一 只 猫 在 桌 子 上", "一只猫在桌子上"),
        ("テーブルの上の cat", "テーブル の 上 の cat", "テーブルの上の cat"),
        ("एक लड़की खड़ी है।", "एक लड़की खड़ी है", "एक लड़की खड़ी है"),
        ("A café's “t-shirt” ( red ) …", "a café 's t-shirt -lrb- red -rrb-", "a café 's t-shirt (red)"),
    ],
)
def test_captions_in_other_scripts(text, words, written):
    assert caption_tokens(text) == words.split()
    assert caption_text(words.split()) == written


def test_an_accent_elsewhere_changes_no_english_token():
    chance, pieces = random.Random(0), [*string.printable[:95], *" " * 20, "n't", "'s", "Mr.", "gonna", "2.5", "dog"]
    for _ in range(3000):
        text = "".join(chance.choices(pieces, k=12))
        assert caption_tokens(f"é {text}")[1:] == caption_tokens(text)


def test_plain_english_questions_have_the_words_that_they_always_had():
    chance, pieces = (
        random.Random(0),
        ["what", "Man's", "isn't", "T-shirt", "3:30", "1,000", '"stop",', "(it)", "u.s.", "?"],
    )
    for _ in range(500):
        text = " ".join(chance.choices(pieces, k=8))
        assert tokenise(text) == tokenise(text, 1)
