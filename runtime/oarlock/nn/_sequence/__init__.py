"""Layers over sequences: recurrent ones and Transformers."""

from ._attention import MultiHeadAttention
from ._blocks import TransformerDecoderLayer, TransformerEncoderLayer
from ._cells import GRUCell, LSTMCell, RNNCellBase, SimpleRNNCell
from ._recurrent import GRU, LSTM, SimpleRNN
from ._transformer import Transformer, TransformerDecoder, TransformerEncoder
from ._unrolling import RNN, BiRNN

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "BiRNN",
    "GRUCell",
    "LSTMCell",
    "MultiHeadAttention",
    "RNNCellBase",
    "SimpleRNN",
    "SimpleRNNCell",
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]
