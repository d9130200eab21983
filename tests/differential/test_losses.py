"""Losses, as functions and as layers."""

import numpy as np
import pytest

from .support import integers, normal, uniform

X, Y, Z = (normal(5, 4, seed=seed) for seed in range(3))
P, Q = (uniform(0.05, 0.95, 5, 4, seed=seed) for seed in range(2))
SOFT = Q / Q.sum(1, keepdims=True)
LABELS = np.array([1, 0, 3, 1, 2])
SIGNS = np.array([1, -1, -1, 1, -1])
WEIGHT = uniform(0.5, 2, 4)
VOLUME, VOLUME_LABELS = normal(2, 4, 3), integers(0, 4, 2, 3)
EXTREME = np.array([-200, -30, 1e-3, 30, 200], "float32")

# id: (function, layer, inputs, options). Arrays among the options become constant tensors.
CROSS_ENTROPY = {
    "plain": ((X, LABELS), {}),
    "column": ((X, LABELS[:, None]), {}),
    "int32": ((X, LABELS.astype("int32")), {}),
    "float64": ((X.astype("float64"), LABELS), {}),
    "one-row": ((X[0], LABELS[0]), {}),
    "ignored": ((X, LABELS), {"ignore_index": 1}),
    "ignored-255": ((X, np.array([1, 255, 3, 255, 0])), {"ignore_index": 255, "weight": WEIGHT}),
    "all-ignored": ((X, LABELS * 0), {"ignore_index": 0}),
    "weight": ((X, LABELS), {"weight": WEIGHT}),
    "axis": ((VOLUME, VOLUME_LABELS), {"axis": 1}),
    "axis-kept": ((VOLUME, VOLUME_LABELS[:, None]), {"axis": 1, "weight": WEIGHT}),
    "sequence": ((VOLUME.transpose(0, 2, 1), VOLUME_LABELS), {}),
    "soft": ((X, SOFT), {"soft_label": True}),
    "soft-axis": ((X.T, SOFT.T), {"soft_label": True, "axis": 0}),
    "soft-weight": ((X, SOFT), {"soft_label": True, "weight": WEIGHT}),
    "probabilities": ((P, LABELS), {"use_softmax": False}),
    "soft-probabilities": ((P, SOFT), {"use_softmax": False, "soft_label": True}),
    "smoothed": ((X, LABELS), {"label_smoothing": 0.2}),
    "smoothed-weight": ((X, LABELS), {"label_smoothing": 0.2, "weight": WEIGHT, "soft_label": True}),
    "smoothed-soft": ((X, SOFT), {"label_smoothing": 0.2}),
}
CASES = {f"cross_entropy-{key}": ("cross_entropy", "CrossEntropyLoss", *case) for key, case in CROSS_ENTROPY.items()}
BCE, LOGITS = ("binary_cross_entropy", "BCELoss"), ("binary_cross_entropy_with_logits", "BCEWithLogitsLoss")
RANKING, TRIPLET = ("margin_ranking_loss", "MarginRankingLoss"), ("triplet_margin_loss", "TripletMarginLoss")
COSINE, SMOOTH = ("cosine_embedding_loss", "CosineEmbeddingLoss"), ("smooth_l1_loss", "SmoothL1Loss")
CASES |= {
    "nll": ("nll_loss", "NLLLoss", (X, LABELS), {}),
    "nll-options": ("nll_loss", "NLLLoss", (X, LABELS), {"weight": WEIGHT, "ignore_index": 1}),
    "nll-3d": ("nll_loss", "NLLLoss", (VOLUME, VOLUME_LABELS), {"weight": WEIGHT}),
    "nll-4d": ("nll_loss", "NLLLoss", (VOLUME[..., None], VOLUME_LABELS[..., None]), {}),
    "mse": ("mse_loss", "MSELoss", (X, Y), {}),
    "mse-broadcast": ("mse_loss", "MSELoss", (X, Y[0]), {}),
    "mse-0d": ("mse_loss", "MSELoss", (X[0, 0], Y[0, 0]), {}),
    "l1": ("l1_loss", "L1Loss", (X, np.where(P > 0.5, X, Y)), {}),
    "smooth_l1": (*SMOOTH, (X, Y), {}),
    "smooth_l1-kinks": (*SMOOTH, (EXTREME, EXTREME * 0), {"delta": 30.0}),
    "smooth_l1-not-huber": (*SMOOTH, (X, Y), {"delta": 0.5, "is_huber": False}),
    "bce": (*BCE, (P, Q), {}),
    "bce-weight": (*BCE, (P, Q), {"weight": WEIGHT}),
    "bce-certain": (*BCE, (np.float32([0, 1, 0, 1]), np.float32([0, 1, 1, 0])), {}),
    "logits": (*LOGITS, (X, Q), {}),
    "logits-weights": (*LOGITS, (X, Q), {"weight": P, "pos_weight": WEIGHT}),
    "logits-extreme": (*LOGITS, (EXTREME, np.float32([1, 0, 0.5, -100, 0])), {}),
    "kl": ("kl_div", "KLDivLoss", (X, np.where(P > 0.3, Q, 0)), {}),
    "kl-logs": ("kl_div", "KLDivLoss", (X, Y), {"log_target": True}),
    "kl-widths": ("kl_div", "KLDivLoss", (X, Q.astype("float64")), {}),
    "ranking": (*RANKING, (X, Y, np.sign(Z)), {}),
    "ranking-margin": (*RANKING, (X, Y, np.sign(Z)), {"margin": 0.5}),
    "cosine": (*COSINE, (X, Y, SIGNS), {}),
    "cosine-margin": (*COSINE, (X, Y, SIGNS.astype("float32")), {"margin": -0.5}),
    "cosine-vectors": (*COSINE, (X[0], Y[0], SIGNS[:1]), {}),
    "triplet": (*TRIPLET, (X, Y, Z), {}),
    "triplet-options": (*TRIPLET, (X, Y, Z), {"margin": 0.3, "p": 3, "epsilon": 0.1, "swap": True}),
    "focal": ("sigmoid_focal_loss", None, (X, Q), {}),
    "focal-extreme": ("sigmoid_focal_loss", None, (EXTREME[None], np.float32([[1, 0, 1, 1, 0]])), {}),
    "focal-options": ("sigmoid_focal_loss", None, (X, Q), {"normalizer": WEIGHT[:1], "alpha": 0.6, "gamma": 0.5}),
}


@pytest.mark.parametrize("case", CASES)
def test_every_reduction(compare, case):
    function, layer, inputs, options = CASES[case]

    def run(fw, *tensors):
        given = {key: fw.to_tensor(value) if isinstance(value, np.ndarray) else value for key, value in options.items()}
        if function == "sigmoid_focal_loss" or case == "cross_entropy-soft-weight":
            # Paddle gives these labels a part of their gradient.
            tensors = (tensors[0], tensors[1].detach())
        loss = getattr(fw.nn.functional, function)
        results = [loss(*tensors, **given)]
        for reduction in ["mean", "sum", "none"] + ["batchmean"] * (function == "kl_div"):
            results.append(loss(*tensors, reduction=reduction, **given))
            if layer:
                made = getattr(fw.nn, layer)(reduction=reduction, **given)
                results += [made(*tensors), made, repr(made)]
        return results

    compare(run, *inputs)


CALLS = {
    "target": lambda fw, F, x, ids, soft: (F.cross_entropy(x, target=ids), fw.nn.HuberLoss()(x, target=soft)),
    "float-labels": lambda fw, F, x, ids, soft: F.cross_entropy(x.detach(), ids.astype("float32")),
    "log_loss": lambda fw, F, x, ids, soft: F.log_loss(F.sigmoid(x[:, :1]), soft[:, :1], 0.01),
    "square_error_cost": lambda fw, F, x, ids, soft: F.square_error_cost(x, soft),
    "label_smooth": lambda fw, F, x, ids, soft: F.label_smooth(soft),
    "label_smooth-prior": lambda fw, F, x, ids, soft: [F.label_smooth(soft, p, 0.3) for p in (soft[0], soft[:1])],
    "with_softmax": lambda fw, F, x, ids, soft: F.softmax_with_cross_entropy(x, ids[:, None], ignore_index=1),
    "with_softmax-soft": lambda fw, F, x, ids, soft: F.softmax_with_cross_entropy(x, soft, True, -100, False),
    "with_softmax-axis": lambda fw, F, x, ids, soft: F.softmax_with_cross_entropy(x.t(), ids[None], axis=0),
    "with_softmax-both": lambda fw, F, x, ids, soft: F.softmax_with_cross_entropy(
        x.detach(), ids[:, None], return_softmax=True
    ),
}


@pytest.mark.filterwarnings("ignore:(?s).*deprecated")
@pytest.mark.parametrize("case", CALLS)
def test_calls(compare, case):
    compare(lambda fw, *tensors: CALLS[case](fw, fw.nn.functional, *tensors), X, LABELS, SOFT)
