"""Built-in inputs, on which an export is warmed up, timed and compared with its source.

They are ours, so that none of a user's texts need go into an export. A model wrote them, to resemble what
people classify and search: reviews, support requests, news and reference texts, in several languages.
"""

import random
import re

from bert_tf.runtime.features import Feature
from bert_tf.tasks.base import Record
from bert_tf.tasks.task import Task

COUNT = 240  # The inputs in a comparison.
_SENTENCES_IN_A_TEXT = (1, 1, 2, 1, 3, 1, 2, 1, 6, 1, 2, 16)  # Most real texts are short, and a few are long.

# Each sentence has a question about it, for the tasks that read two texts.
SENTENCES = {
    "The film is warm, funny and far better than its poster suggests.": "What is better than the poster?",
    "I waited three weeks for a parcel that never came, and nobody answered.": "How long was the wait?",
    "Marie Curie moved from Warsaw to Paris in 1891 to study physics.": "Where did she move to?",
    "Please cancel my card; I think it was stolen at the airport in Madrid.": "Where was it stolen?",
    "Shares of the carmaker fell 4.2% on Tuesday after it cut its forecast.": "When did the shares fall?",
    "A dull, noisy sequel that wastes a fine cast and two hours of your life.": "What does the sequel waste?",
    "Water boils at a lower temperature on a mountain because the air is thinner.": "Why does it boil sooner?",
    "Can you book a table for four at seven tomorrow evening?": "For how many is the table?",
    "The United Nations was founded in San Francisco, and now meets in New York.": "Where was it founded?",
    "Honestly the best headphones I've owned, though the case feels cheap.": "What feels cheap?",
    "Brazil beat Italy on penalties after a goalless final in the Rose Bowl.": "Who lost the final?",
    "Take one tablet with food twice a day, and see a doctor if the rash spreads.": "How often is it taken?",
    "the app keeps crashing when i try to log in, pls fix asap!!": "When does it crash?",
    "Under section 12(b), the tenant must give thirty days' notice in writing.": "Who must give notice?",
    "Jane Austen wrote Emma at Chawton, a quiet village in Hampshire.": "Who wrote Emma?",
    "It is not a bad hotel, but for that price I expected more than a car park.": "What was expected?",
    "Two dogs are running through the snow while a child watches from the porch.": "Who is watching?",
    "The compiler rejects the program unless every variable has a declared type.": "What rejects the program?",
    "What a joy: moving, clever, beautifully acted, and over much too soon.": "How was it acted?",
    "The café in Zürich was small, crowded and surprisingly cheap 🙂": "Where was the café?",
    "You charged me twice for order 48213, and I would like my $59.90 back.": "Which order was it?",
    "The plot makes little sense, yet somehow I never wanted to look away.": "What makes little sense?",
    "Heavy rain will spread north overnight, with gales along the coast by dawn.": "Where will the gales be?",
    "Fry the onions until they are soft, then add the rice and a glass of wine.": "What is fried first?",
    "The Senate delayed its vote on the budget, and a shutdown now looks likely.": "What was delayed?",
    "In mice, the drug slowed tumour growth but did not improve survival.": "What did the drug slow?",
    "how do i reset my password if i no longer have that phone number": "What must be reset?",
    "The battery lasts a day at most, which is fine for me but may not be for you.": "How long does it last?",
    "CONGRATULATIONS! You have won a free cruise. Reply YES to claim it today.": "What was won?",
    "Toyota and Panasonic will build a second battery plant near Osaka.": "Where will the plant be?",
    "Thanks so much, the replacement arrived this morning and works perfectly.": "When did it arrive?",
    "Neither as clever as it thinks it is nor as bad as the critics say.": "What do the critics say?",
    "The Nile flows north through Sudan and Egypt into the Mediterranean Sea.": "Which way does it flow?",
    "Our meeting has moved to Thursday at 10:30, and the agenda is attached.": "When is the meeting?",
    "Oh great, another update that moves every button. Just what I needed.": "What does the update move?",
    "The central bank kept rates at 3.5%, but warned that inflation is not beaten.": "What did it warn of?",
    "The staff were rude and the soup was cold, although the dessert was lovely.": "What was lovely?",
    "Plants use sunlight to turn water and carbon dioxide into sugar and oxygen.": "What do plants use?",
    "Since the upgrade, the server returns error 502 whenever we upload a file.": "Which error is returned?",
    "A slow, strange and sometimes beautiful book that will not suit everyone.": "Whom will it not suit?",
    "Der Zug nach München hatte leider zwei Stunden Verspätung.": "Wohin fuhr der Zug?",
    "Le service était parfait, mais la chambre donnait sur une rue bruyante.": "Comment était le service ?",
    "El pedido llegó roto y todavía espero que me devuelvan el dinero.": "¿Cómo llegó el pedido?",
    "Вчера в Москве открылась новая станция метро.": "Что открылось в Москве?",
    "这家酒店的位置很好，早餐也不错，就是房间有点小。": "房间怎么样？",
    "手机用了一个星期就坏了，客服一直不回复，非常失望。": "手机用了多久？",
    "東京の天気は明日から寒くなるそうです。": "いつから寒くなりますか。",
    "وصل الطلب في الوقت المحدد وكانت الجودة ممتازة.": "كيف كانت الجودة؟",
}


def inputs(task: Task, count: int) -> list[Record]:
    """Inputs for `task`, from a few words to several paragraphs. They are the same on every call."""
    rng = random.Random(0)
    return [_input(task, number, rng) for number in range(count)]


def _input(task: Task, number: int, rng: random.Random) -> Record:
    sentences = rng.sample(list(SENTENCES), _SENTENCES_IN_A_TEXT[number % len(_SENTENCES_IN_A_TEXT)])
    text = " ".join(sentences)
    if number % 4 == 3:  # People also write fragments.
        words = text.split()
        text = " ".join(words[: rng.randint(len(words) // 2 + 1, len(words))])
    question, other = SENTENCES[rng.choice(sentences)], rng.choice(list(SENTENCES))

    names = list(task.input_specs)
    if task.name == "fill_mask":
        return {"text": re.sub(r" \w+ ", " [MASK] ", text, count=1)}
    if names == ["question", "context"]:
        return {"question": question, "context": text}
    if names == ["context", "choices"]:
        return {"context": text, "choices": [question, other]}
    # A pair's texts belong together in some inputs and not in others.
    record = dict(zip(names, [text, rng.choice([question, other, sentences[0]])], strict=False))
    for feature in getattr(task, "features", ()):
        if feature["kind"] != "month":  # Its column has a date.
            record[feature["name"]] = _cell(feature, other, rng)
    return record


def _cell(feature: Feature, sentence: str, rng: random.Random) -> str:
    if feature["kind"] == "date":
        return f"{rng.randint(1990, 2040)}-{rng.randint(1, 12)}-{rng.randint(1, 28)}"
    return sentence if feature["kind"] == "text" else str(rng.choice(["", *feature["values"]]))
