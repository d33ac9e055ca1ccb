"""Every built-in ``kind:``. This is where UPT's names meet our classes; it holds strings only."""

from collections.abc import Mapping

from eddyform.core.registry import Kind, Registry, Role


def _kinds(package: str, targets: Mapping[str, str], suffix: str = "") -> dict[str, Kind]:
    return {f"{name}{suffix}": Kind(f"eddyform.{package}.{target}") for name, target in targets.items()}


_CALLBACKS = _kinds(
    "callbacks",
    {
        "eta": "progress:Eta",
        "progress": "progress:Progress",
        "train_time": "progress:TrainTime",
        "online_loss": "online:OnlineLoss",
        "update_output": "online:UpdateOutput",
        "num_supernodes": "online:NumSupernodes",
        "lr": "inventory:LearningRate",
        "freezer": "inventory:FreezerState",
        "dataset_stats": "inventory:DatasetStats",
        "param_count": "inventory:ParamCount",
        "copy_previous_config": "earlier_runs:CopyPreviousConfig",
        "copy_previous_summary": "earlier_runs:CopyPreviousSummary",
        "copy_previous_entries": "earlier_runs:CopyPreviousEntries",
        "checkpoint": "checkpoints:Checkpoint",
        "best_checkpoint": "checkpoints:BestCheckpoint",
        "ema": "ema:Ema",
        "recover_from_latest_checkpoint": "guards:Recover",
        "skip_nan_loss": "guards:SkipNanLoss",
        "skip_loss_spikes": "guards:SkipLossSpikes",
        "kill_on_loss_spike": "guards:KillOnLossSpike",
        "gradient_monitor": "parameter_monitors:GradientMonitor",
        "weight_monitor": "parameter_monitors:WeightMonitor",
        "debug_monitor": "parameter_monitors:DebugMonitor",
        "indicator_monitor": "parameter_monitors:IndicatorMonitor",
        "activation_monitor": "module_monitors:ActivationMonitor",
        "nan_monitor": "module_monitors:NanMonitor",
        "gradient_spike_monitor": "module_monitors:GradientSpikeMonitor",
        "loss_weight": "conflict:LossWeights",
        "gradient_conflict": "conflict:GradientConflict",
        "memory_monitor": "memory:MemoryMonitor",
        "offline_loss": "one_step:OfflineLoss",
        "offline_error": "one_step:OfflineError",
        "offline_pred": "one_step:OfflinePred",
        "offline_latent_probe": "latent_probe:LatentProbe",
        "offline_correlation_time": "rollout_scores:RolloutScores",
        "offline_correlation_time_interpolated": "rollout_scores:RolloutScores",
        "offline_cfd_rollout_mesh_loss": "rollout_scores:RolloutDelta",
        "offline_rollout_mesh_loss": "rollout_scores:RolloutDelta",
        "offline_cfd_rollout": "rollout_files:RolloutTensors",
        "offline_cfd_rollout_mesh_gif": "rollout_files:RolloutGif",
        "offline_rollout_mesh_gif": "rollout_files:RolloutGif",
        "offline_rollout_speed": "rollout:RolloutSpeed",
        "offline_lagrangian_rollout_mesh_loss": "particle_rollouts:AdvectedRollout",
        "offline_lagrangian_large_t_rollout_mesh_loss": "particle_rollouts:VelocityRollout",
        "offline_lagrangian_large_t_rollout_speed": "particle_rollouts:VelocityRolloutSpeed",
    },
    suffix="_callback",
) | dict.fromkeys(
    ("offline_rollout_mesh_callback", "offline_rollout2d_callback"),
    Kind(
        "eddyform.callbacks.rollout_files:RolloutInspection",
        ignored={"visualization_backend": "all pictures are drawn the same way."},
    ),
)

_QUERY_SCALE = {"standardize_query_pos": "each decoder scales the positions as it needs them."}
_DATASETS = {
    "simulation_dataset": Kind("eddyform.data.simulation_dataset:SimulationDataset"),
    "cfd_dataset": Kind("eddyform.data.cfd_dataset:CfdDataset", ignored=_QUERY_SCALE),
    "lagrangian_dataset": Kind("eddyform.data.lagrangian_dataset:LagrangianDataset"),
    "shapenet_car": Kind("eddyform.data.shapenet_car:ShapenetCar", ignored=_QUERY_SCALE),
}
# One function collates all data. Of UPT's collators, only the drawing of supernodes is left to do.
_COLLATORS = {"cfd_simformer_collator": Kind("eddyform.data.supernodes:PickSupernodes")} | {
    f"{name}_collator": Kind("eddyform.data.supernodes:PickSupernodes", fixed={"num_supernodes": None})
    for name in (
        *("cfd_baseline", "lagrangian_simformer"),
        *("rans_simformer_nognn", "rans_gino_encdec_sdf", "rans_interpolated"),
    )
}

_SURROGATE = "eddyform.models.surrogate:assemble_surrogate"
_ONE_ENCODER = {"grid_encoder": None, "mesh_encoder": None}
_FROM_DATASET = "it is always the dataset's."
_MODELS = {
    "surrogate_model": Kind(_SURROGATE),
    "gns_model": Kind("eddyform.models.gns:Gns"),
    "transolver_model": Kind("eddyform.models.transolver:Transolver"),
    "cfd_simformer_model": Kind(
        _SURROGATE, {"decode_in_fp32": True}, _ONE_ENCODER, renames={"force_decoder_fp32": "decode_in_fp32"}
    ),
    "cfd_baseline_model": Kind(
        _SURROGATE, {"latent_in_fp32": True}, _ONE_ENCODER, renames={"force_latent_fp32": "latent_in_fp32"}
    ),
    "lagrangian_simformer_model": Kind(
        _SURROGATE, fixed=_ONE_ENCODER, part_names={"conditioner": "conditioner_encoder"}
    ),
    "rans_simformer_nognn_model": Kind(_SURROGATE, fixed=_ONE_ENCODER),
    "rans_simformer_nognn_sdf_model": Kind(_SURROGATE, fixed={"encoder": None}),
    "rans_gino_encdec_sdf_model": Kind(_SURROGATE, fixed=_ONE_ENCODER),
    "rans_interpolated_model": Kind(
        _SURROGATE, fixed={"encoder": None, **_ONE_ENCODER}, ignored={"grid_resolution": _FROM_DATASET}
    ),
}
_ENCODERS = _kinds(
    "models",
    {
        "encoders.cfd_pool_transformer_perceiver": "encoder:SupernodeEncoder",
        "encoders.lagrangian_pool_transformer_perceiver": "encoder:SupernodeEncoder",
        "encoders.rans_perceiver": "shape_encoders:PointEncoder",
        "encoders.cfd_interpolate": "interpolation:InterpolatingEncoder",
        "encoders.cfd_gino": "gino:GinoEncoder",
    },
) | {
    "encoders.rans_gino_sdf": Kind("eddyform.models.gino:GinoSdfEncoder", ignored={"resolution": _FROM_DATASET}),
    "encoders.rans_grid_convnext": Kind(
        "eddyform.models.shape_encoders:ConvNextEncoder",
        ignored=dict.fromkeys(("resolution", "concat_pos_to_sdf"), _FROM_DATASET),
    ),
}
_LATENTS = _kinds(
    "models",
    {
        "latent.transformer_model": "latent:LatentTransformer",
        "latent.local_transformer_model": "local_latent:LocalTransformer",
        "latent.fno_cond_model": "fno:ConditionedFno",
        "latent.fno_gino_model": "fno:LibraryFno",
        "latent.unet_model": "unet:Unet",
        "latent.unet_pdearena_model": "unet:PdearenaUnet",
        "latent.unet_gino_model": "unet:GinoUnet",
    },
)
_CROSS_ATTENTION = "eddyform.models.decoder:CrossAttentionDecoder"
_DECODERS = _kinds(
    "models",
    {
        "decoders.cfd_transformer_perceiver": "decoder:PerceiverDecoder",
        "decoders.local_attention": "local_decoder:LocalDecoder",
        "decoders.cfd_interpolate": "interpolation:InterpolatingDecoder",
        "decoders.rans_interpolated": "interpolation:InterpolatingDecoder",
        "decoders.cfd_gino": "gino:GinoDecoder",
    },
) | {
    "decoders.rans_gino": Kind("eddyform.models.gino:GinoDecoder", renames={"dim": "hidden_dim"}),
    "decoders.lagrangian_perceiver": Kind(_CROSS_ATTENTION, fixed={"query_layers": 3}),
    "decoders.rans_perceiver": Kind(_CROSS_ATTENTION, fixed={"query_layers": 2}),
}
_TRAINERS = _kinds(
    "tasks",
    {
        "field": "eulerian:EulerianObjective",
        "particle": "lagrangian:LagrangianObjective",
        "cfd_simformer": "eulerian:EulerianObjective",
        "lagrangian_large_t_simformer": "lagrangian:LagrangianObjective",
        "cfd_baseline": "fields:FieldObjective",
        "rans_simformer_nognn": "fields:FieldObjective",
        "rans_simformer_nognn_sdf": "fields:FieldObjective",
        "rans_gino_encdec_sdf": "fields:FieldObjective",
    },
    suffix="_trainer",
) | {
    "rans_interpolated_trainer": Kind(
        "eddyform.tasks.fields:FieldObjective", ignored={"use_sdf": "the model always reads the dataset's grid."}
    )
}

_STATISTICS_RULES = ("max_mean", "inverse_dirichlet", "kurtosis", "mean_plus_std", "mean_times_std")
_BALANCERS = {
    **{name: Kind("eddyform.balancing:TorchJd", fixed={"name": name}) for name in ("upgrad", "mgda", "pcgrad")},
    "torchjd": Kind("eddyform.balancing:TorchJd"),
    "gradnorm": Kind("eddyform.balancing:GradNorm"),
    **{rule: Kind("eddyform.balancing:StatisticsBalancer", fixed={"rule": rule}) for rule in _STATISTICS_RULES},
    "mgda_ub": Kind("eddyform.balancing:MgdaUb"),
    "sqrt_scale": Kind("eddyform.balancing:SqrtScale"),
}

_TORCH_OPTIMIZERS = (
    *("Adadelta", "Adafactor", "Adagrad", "Adam", "Adamax", "AdamW", "ASGD"),
    *("NAdam", "RAdam", "RMSprop", "Rprop", "SGD"),
)
_CALLBACK = "eddyform.engine.callback:Callback"
_CALLBACK_SETTINGS = "eddyform.engine.callback:CallbackSettings"


def _part(kinds: Mapping[str, Kind], provided: tuple[str, ...] = ("spec", "input_dim", "cond_dim")) -> Role:
    return Role(kinds, provided, common="eddyform.engine.parts:PartSettings", spread="kwargs")


REGISTRY = Registry(
    {
        "dataset": Role(
            _DATASETS,
            provided=("access", "reference", "supernodes", "demand"),
            common="eddyform.data.pipeline:DatasetSettings",
            bases=("eddyform.data.dataset:Dataset", "kappadata.datasets:KDDataset"),
        ),
        "dataset_wrapper": Role(
            _kinds(
                "data",
                {
                    "subset": "wrappers:Subset",
                    "shuffle": "wrappers:Shuffle",
                    "repeat": "wrappers:Repeat",
                    "percent_filter": "wrappers:PercentFilter",
                },
                suffix="_wrapper",
            ),
            suffix="_wrapper",
        ),
        "sample_wrapper": Role(
            {
                "x_transform_wrapper": Kind("kappadata.wrappers:XTransformWrapper"),
                "target_transform_wrapper": Kind("kappadata.wrappers:TargetTransformWrapper"),
            },
            provided=("dataset",),
            bases=("kappadata.datasets:KDWrapper",),
            suffix="_wrapper",
        ),
        "collator": Role(_COLLATORS),
        "model": _part(_MODELS, provided=("spec",)),
        "conditioner": _part(
            {
                "conditioners.parameter_conditioner": Kind("eddyform.models.conditioner:ParameterConditioner"),
                "conditioners.timestep_conditioner_pdearena": Kind("eddyform.models.conditioner:Conditioner"),
                "conditioners.timestep_velocity_conditioner_pdearena": Kind(
                    "eddyform.models.conditioner:Conditioner", defaults={"parameters": ("velocity",)}
                ),
            },
            provided=("spec",),
        ),
        "encoder": _part(_ENCODERS),
        "latent": _part(_LATENTS),
        "decoder": _part(_DECODERS),
        "trainer": Role(
            _TRAINERS,
            common="eddyform.engine.settings:TrainerSettings",
            bases=("eddyform.tasks.objective:Objective",),
        ),
        "loss": Role(
            _kinds(
                "tasks",
                {
                    "elementwise": "losses:elementwise",
                    "mse": "losses:SquaredError",
                    "l1": "losses:AbsoluteError",
                    "relative_l2": "losses:RelativeL2",
                    "area_weighted": "losses:AreaWeighted",
                },
                suffix="_loss",
            ),
            suffix="_loss",
        ),
        "optim": Role(
            {name.lower(): Kind(f"torch.optim:{name}") for name in _TORCH_OPTIMIZERS}
            | _kinds("optim", {"lion": "algorithms:Lion", "lars": "algorithms:Lars", "muon": "muon:Muon"}),
            provided=("params",),
            common="eddyform.optim.optimizer:OptimizerSettings",
            bases=("torch.optim:Optimizer",),
        ),
        "lr_scaler": Role(
            _kinds(
                "optim",
                {"linear": "groups:LinearScaler", "sqrt": "groups:SqrtScaler", "constant": "groups:NoScaler"},
                suffix="_lr_scaler",
            ),
            suffix="_lr_scaler",
        ),
        "param_group_modifier": Role(
            _kinds(
                "optim",
                {
                    "weight_decay_by_name": "groups:WeightDecayByName",
                    "lr_scale_by_name": "groups:LrScaleByName",
                    "layerwise_lr_decay": "groups:LayerwiseLrDecay",
                },
                suffix="_modifier",
            ),
            suffix="_modifier",
        ),
        "loss_balancer": Role(_BALANCERS, bases=("eddyform.balancing:Balancer",)),
        "freezer": Role(_kinds("optim", {"full_freezer": "freezer:FullFreezer"}), provided=("end",)),
        "callback": Role(_CALLBACKS, common=_CALLBACK_SETTINGS, bases=(_CALLBACK,), suffix="_callback"),
        "early_stopper": Role(
            _kinds(
                "callbacks",
                {"metric": "stoppers:MetricEarlyStopper", "loss_divergence": "stoppers:LossDivergenceEarlyStopper"},
                suffix="_early_stopper",
            ),
            common=_CALLBACK_SETTINGS,
            bases=(_CALLBACK,),
            suffix="_early_stopper",
        ),
        "initializer": Role(
            _kinds(
                "app",
                {
                    "previous_run_initializer": "initializers:PreviousRun",
                    "pretrained_initializer": "pretrained:Pretrained",
                },
            ),
            provided=("model_path",),
            bases=("eddyform.app.initializers:PreviousRun",),
        ),
        "trainer_initializer": Role(
            {
                "resume_initializer": Kind(
                    "eddyform.app.resume:ResumeFrom",
                    ignored={"load_random_states": "randomness follows from the seed and the update."},
                )
            },
            bases=("eddyform.app.resume:ResumeFrom",),
        ),
        "stage_summarizer": Role(
            _kinds(
                "app",
                {
                    "best_metric_summarizer": "summarizers:AtBest",
                    "group_best_metric_summarizer": "summarizers:GroupAtBest",
                },
            )
        ),
        "summary_summarizer": Role(_kinds("app", {"best_metric_summary_summarizer": "summarizers:BestOfSummary"})),
        "command": Role(_kinds("app", {"copy_command": "on_finish:Copy", "copy_yaml_command": "on_finish:CopyYaml"})),
        "processor": Role({}, provided=("config",)),
    }
)
