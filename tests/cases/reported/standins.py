"""What the programs here need because nothing is downloaded and no kernel runs. It allocates nothing on the GPU."""

import threading


def word_tokenizer():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({"<pad>": 0, "<unk>": 1, "</s>": 2, "word": 3}, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", unk_token="<unk>", eos_token="</s>")


def stop_generation_by_length():
    """generate() decides on the GPU when to stop, so without kernels it might never. Decide on the host."""
    from transformers.generation import utils

    state = threading.local()
    check = utils.StoppingCriteriaList.__call__

    def note_length(self, input_ids, scores, **kwargs):
        state.done = input_ids.shape[1] >= self.max_length
        return check(self, input_ids, scores, **kwargs)

    utils.StoppingCriteriaList.__call__ = note_length
    utils.StopCheck.__call__ = lambda self, *args: state.done
    utils.DeferredStopCheck.is_supported = staticmethod(lambda *args, **kwargs: False)
