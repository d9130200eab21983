"""The names of Paddle's that oarlock promises, by module."""

NAMES = {
    "": """
        Tensor CPUPlace CUDAPlace XPUPlace ParamAttr DataParallel Model seed get_rng_state set_rng_state set_device
        get_device is_compiled_with_cuda is_compiled_with_xpu is_compiled_with_rocm get_default_dtype
        set_default_dtype set_printoptions finfo iinfo no_grad enable_grad set_grad_enabled is_grad_enabled grad save
        load summary create_parameter disable_static in_dynamic_mode to_tensor from_numpy is_tensor is_floating_point
        is_integer is_empty numel rank shape tolist zeros ones full empty zeros_like ones_like full_like empty_like
        arange linspace logspace eye diag diagonal tril triu meshgrid assign clone cast rand randn randint randperm
        uniform normal bernoulli multinomial add add_n subtract multiply divide floor_divide remainder mod pow scale
        neg abs sign reciprocal square sqrt rsqrt exp expm1 log log2 log10 log1p logit logaddexp sin cos tan asin acos
        atan atan2 sinh cosh tanh asinh acosh atanh erf floor ceil round trunc frac clip lerp maximum minimum fmax
        fmin nan_to_num isnan isinf isfinite isclose allclose equal equal_all not_equal greater_than greater_equal
        less_than less_equal logical_and logical_or logical_not logical_xor bitwise_and bitwise_or bitwise_not
        bitwise_xor sum mean prod max min amax amin all any std var median nansum nanmean logsumexp cumsum cumprod
        count_nonzero diff argmax argmin argsort sort topk unique bincount searchsorted bucketize nonzero where
        masked_select masked_fill matmul mm bmm mv dot inner outer addmm einsum tensordot trace dist cdist t reshape
        flatten unflatten squeeze unsqueeze transpose moveaxis concat stack hstack vstack split chunk unbind unstack
        tile expand expand_as broadcast_to broadcast_shape broadcast_tensors repeat_interleave flip roll slice gather
        gather_nd scatter scatter_nd_add index_select index_sample index_add take_along_axis put_along_axis
    """,
    "linalg": """
        norm vector_norm inv solve
    """,
    "autograd": """
        backward PyLayer PyLayerContext
    """,
    "nn": """
        Layer Sequential LayerList LayerDict ParameterList ParameterDict Identity Flatten Unflatten Linear Bilinear
        Embedding Conv1D Conv2D Conv3D Conv1DTranspose Conv2DTranspose MaxPool1D MaxPool2D MaxPool3D AvgPool1D
        AvgPool2D AvgPool3D AdaptiveAvgPool1D AdaptiveAvgPool2D AdaptiveAvgPool3D AdaptiveMaxPool1D AdaptiveMaxPool2D
        BatchNorm BatchNorm1D BatchNorm2D BatchNorm3D LayerNorm GroupNorm InstanceNorm1D InstanceNorm2D Dropout
        SyncBatchNorm
        Dropout2D Pad1D Pad2D ZeroPad2D Upsample PixelShuffle Unfold CosineSimilarity PairwiseDistance ReLU ReLU6
        LeakyReLU PReLU ELU SELU CELU GELU GLU Silu Swish Mish Sigmoid LogSigmoid Tanh Hardtanh Hardsigmoid Hardswish
        Softplus Softsign Softmax LogSoftmax RNN BiRNN SimpleRNN SimpleRNNCell LSTM LSTMCell GRU GRUCell
        MultiHeadAttention Transformer TransformerEncoder TransformerEncoderLayer TransformerDecoder
        TransformerDecoderLayer CrossEntropyLoss NLLLoss MSELoss L1Loss SmoothL1Loss BCELoss BCEWithLogitsLoss
        KLDivLoss MarginRankingLoss CosineEmbeddingLoss TripletMarginLoss ClipGradByValue ClipGradByNorm
        ClipGradByGlobalNorm
    """,
    "nn.functional": """
        linear bilinear embedding one_hot conv1d conv2d conv3d conv1d_transpose conv2d_transpose max_pool1d max_pool2d
        max_pool3d avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d
        adaptive_max_pool1d adaptive_max_pool2d batch_norm layer_norm group_norm instance_norm rms_norm normalize
        dropout dropout2d pad interpolate pixel_shuffle unfold cosine_similarity pairwise_distance sequence_mask
        label_smooth relu relu6 leaky_relu prelu elu selu celu gelu glu swiglu silu swish mish sigmoid log_sigmoid
        tanh hardtanh hardsigmoid hardswish softplus softsign softmax log_softmax gumbel_softmax
        scaled_dot_product_attention cross_entropy softmax_with_cross_entropy nll_loss mse_loss square_error_cost
        l1_loss smooth_l1_loss binary_cross_entropy binary_cross_entropy_with_logits sigmoid_focal_loss kl_div
        margin_ranking_loss cosine_embedding_loss triplet_margin_loss
    """,
    "nn.initializer": """
        Constant Assign Normal TruncatedNormal Uniform XavierNormal XavierUniform KaimingNormal KaimingUniform
        Orthogonal calculate_gain
    """,
    "optimizer": """
        Optimizer SGD Momentum Adam AdamW Adagrad Adadelta RMSProp Lamb
    """,
    "optimizer.lr": """
        LRScheduler LinearWarmup CosineAnnealingDecay StepDecay MultiStepDecay PiecewiseDecay ExponentialDecay
        PolynomialDecay NoamDecay LambdaDecay OneCycleLR ReduceOnPlateau
    """,
    "regularizer": """
        L1Decay L2Decay
    """,
    "amp": """
        auto_cast decorate GradScaler
    """,
    "io": """
        Dataset IterableDataset TensorDataset Subset ConcatDataset random_split Sampler SequenceSampler RandomSampler
        WeightedRandomSampler BatchSampler DistributedBatchSampler DataLoader get_worker_info
    """,
    "callbacks": """
        Callback ProgBarLogger ModelCheckpoint LRScheduler EarlyStopping ReduceLROnPlateau
    """,
    "metric": """
        accuracy Metric Accuracy Precision Recall Auc
    """,
}
