"""The Hub models that a run may start from where no --init_checkpoint is given."""

from typing import NamedTuple


class HubModel(NamedTuple):
    name: str
    megabytes: int  # To download.
    licence: str


MINILM = HubModel("sentence-transformers/all-MiniLM-L6-v2", 91, "Apache-2.0")
E5 = HubModel("intfloat/e5-small-v2", 133, "MIT")
MULTILINGUAL_MINILM = HubModel(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 485, "Apache-2.0"
)
MS_MARCO = HubModel("cross-encoder/ms-marco-MiniLM-L6-v2", 91, "Apache-2.0")
NLI = HubModel("cross-encoder/nli-MiniLM2-L6-H768", 331, "Apache-2.0")
BERT = HubModel("google-bert/bert-base-uncased", 441, "Apache-2.0")
CASED_BERT = HubModel("google-bert/bert-base-cased", 436, "Apache-2.0")
MULTILINGUAL_BERT = HubModel("google-bert/bert-base-multilingual-cased", 717, "Apache-2.0")
DISTILROBERTA = HubModel("distilbert/distilroberta-base", 334, "Apache-2.0")
NER_BERT = HubModel("dslim/bert-base-NER", 434, "MIT")
SQUAD_DISTILBERT = HubModel("distilbert/distilbert-base-cased-distilled-squad", 261, "Apache-2.0")


class Starts(NamedTuple):
    """One task's models.

    Attributes:
        english, multilingual: the start where nothing is tried, by the language of the texts.
        single, pairs: the candidates to try on English texts. Each list must stay under 1 GB.
    """

    english: HubModel
    multilingual: HubModel
    single: tuple[HubModel, ...] = ()
    pairs: tuple[HubModel, ...] = ()

    @property
    def models(self) -> tuple[HubModel, ...]:
        return (self.english, self.multilingual, *self.single, *self.pairs)


FOR_SENTENCES = Starts(MINILM, MULTILINGUAL_MINILM)
FOR_CLASSIFIERS = Starts(MINILM, MULTILINGUAL_MINILM, single=(MINILM, E5), pairs=(MS_MARCO, NLI))
FOR_TAGGERS = Starts(CASED_BERT, MULTILINGUAL_BERT, single=(DISTILROBERTA, NER_BERT))
FOR_QUESTIONS = Starts(SQUAD_DISTILBERT, MULTILINGUAL_BERT)
FOR_CHOICES = Starts(BERT, MULTILINGUAL_BERT)


def for_names(num_labels: int) -> HubModel:
    """The start for English texts that have no labels to try any by.

    Many labels mostly name subjects, which MiniLM tells apart best. A few are often verdicts, which only E5 hears.
    """
    return E5 if num_labels <= 5 else MINILM
