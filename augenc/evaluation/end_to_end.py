# SHIM
from augenc.models.predictor import Predictor


def train_end_to_end(task, start, train, options, lr, epochs=None):
    (member,) = task.finetuning(options).train(start, train, lr, epochs).members
    by_mean = task.config.evaluate.model_copy(update={"pooling": "mean", "stages": "last"})
    return Predictor(member.encoder, member.head, task.corpus.classes, by_mean)
