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
        "offline_pred": "one_step:OfflinePred",
        "offline_latent_probe": "latent_probe:LatentProbe",
        "offline_correlation_time": "rollout_scores:RolloutScores",
        "offline_cfd_rollout_mesh_loss": "rollout_scores:RolloutDelta",
        "offline_rollout_mesh_loss": "rollout_scores:RolloutDelta",
        "offline_cfd_rollout": "rollout_files:RolloutTensors",
        "offline_cfd_rollout_mesh_gif": "rollout_files:RolloutGif",
        "offline_rollout_mesh_gif": "rollout_files:RolloutGif",
        "offline_rollout_speed": "rollout:RolloutSpeed",
    },
    suffix="_callback",
) | {
    "offline_rollout_mesh_callback": Kind(
        "eddyform.callbacks.rollout_files:RolloutInspection",
        ignored={"visualization_backend": "all pictures are drawn the same way."},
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
            _kinds("data", {"cfd_dataset": "cfd_dataset:CfdDataset"}),
            provided=("access",),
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
        "collator": Role(_kinds("data", {"cfd_simformer_collator": "supernodes:PickSupernodes"})),
        "model": _part(
            {
                "cfd_simformer_model": Kind(
                    "eddyform.models.surrogate:assemble_surrogate", renames={"force_decoder_fp32": "decode_in_fp32"}
                )
            },
            provided=("spec",),
        ),
        "conditioner": _part(
            {
                "conditioners.timestep_conditioner_pdearena": Kind("eddyform.models.conditioner:Conditioner"),
                "conditioners.timestep_velocity_conditioner_pdearena": Kind(
                    "eddyform.models.conditioner:Conditioner", defaults={"parameters": ("velocity",)}
                ),
            },
            provided=("spec",),
        ),
        "encoder": _part(_kinds("models", {"encoders.cfd_pool_transformer_perceiver": "encoder:SupernodeEncoder"})),
        "latent": _part(_kinds("models", {"latent.transformer_model": "latent:LatentTransformer"})),
        "decoder": _part(_kinds("models", {"decoders.cfd_transformer_perceiver": "decoder:PerceiverDecoder"})),
        "trainer": Role(
            _kinds("tasks", {"cfd_simformer_trainer": "eulerian:EulerianObjective"}),
            common="eddyform.engine.settings:TrainerSettings",
            bases=("eddyform.tasks.objective:Objective",),
        ),
        "loss": Role(
            _kinds(
                "tasks",
                {"elementwise": "losses:elementwise", "mse": "losses:SquaredError", "l1": "losses:AbsoluteError"},
                suffix="_loss",
            ),
            suffix="_loss",
        ),
        "optim": Role(
            {name.lower(): Kind(f"torch.optim:{name}") for name in _TORCH_OPTIMIZERS}
            | _kinds("optim", {"lion": "algorithms:Lion", "lars": "algorithms:Lars"}),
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
                {"weight_decay_by_name": "groups:WeightDecayByName", "lr_scale_by_name": "groups:LrScaleByName"},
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
            _kinds("app", {"previous_run_initializer": "initializers:PreviousRun"}),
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
