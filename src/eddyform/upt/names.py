"""UPT's names for kinds, keys and values. Each stands for one of our plain names."""

import math
from collections.abc import Mapping

from eddyform.schema.registry import Alias, Spellings

SPELLINGS = Spellings(
    keys={
        # Datasets
        "collators": "sample_transforms",
        "concat_pos_to_sdf": "add_grid_positions",
        "couple_query_with_input": "queries_are_inputs",
        "knn_graph_k": "num_nearest",
        "max_num_sequences": "max_cases",
        "max_num_timesteps": "max_frames",
        "n_input_timesteps": "position_frames",
        "n_pushforward_timesteps": "extra_frames",
        "n_supernodes": "num_supernodes",
        "num_input_timesteps": "input_frames",
        "num_points_range": "num_input_points",
        "radius_graph_max_num_neighbors": "max_neighbors",
        "radius_graph_r": "neighbor_radius",
        "test_mode": "sample_type",
        # Models
        "enc_depth": "transformer_depth",
        "enc_dim": "transformer_dim",
        "enc_num_attn_heads": "transformer_heads",
        "force_decoder_fp32": "decode_in_fp32",
        "force_latent_fp32": "latent_in_fp32",
        "gnn_dim": "pooling_dim",
        "gnn_init_weights": "pooling_init_weights",
        "num_attn_heads": "attention_heads",
        "perc_dim": "cross_attention_dim",
        "perc_num_attn_heads": "cross_attention_heads",
        "use_enc_norm": "norm_after_pooling",
        # The trainer and its callbacks
        "const_timestep": "constant_timestep",
        "encode_target": "reconstruct_state",
        "forward_kwargs": "particle_terms",
        "main_sampler_kwargs": "sampler",
        "mask_loss_start_checkpoint": "mask_loss_from",
        "num_rollout_timesteps": "rollout_steps",
        "reconstruct_dynamics_weight": "state_reconstruction_weight",
        "reconstruct_prev_target": "reconstruct_input",
        "reconstruct_prev_x_weight": "input_reconstruction_weight",
        "rollout_kwargs": "rollout",
    },
    values={
        "graph_mode": {"radius_graph": "radius", "knn": "nearest", "radius_graph_with_supernodes": "supernodes"},
        "input_frames": {math.inf: "whole_trajectory"},
        "mode": {"image": "autoregressive"},
        "norm": {"mean0std1": "standard", "mean0std1q25": "central"},
        "sample_type": {"windows": "single_steps", "full_traj": "whole_trajectory", "parts_traj": "trajectory_pieces"},
    },
)

_FROM_DATASET = "it is always the dataset's."
_QUERY_SCALE = {"standardize_query_pos": "each decoder scales the positions as it needs them."}
_ONE_ENCODER = {"grid_encoder": None, "mesh_encoder": None}
_ONE_BACKEND = {"visualization_backend": "all pictures are drawn the same way."}
_NO_SUPERNODES = Alias("supernodes", fixed={"num_supernodes": None})

# An alias that is marked as stored is its kind's name in file names and metric keys.
ALIASES: Mapping[str, Mapping[str, Alias]] = {
    "dataset": {
        "cfd_dataset": Alias("flow_dataset", ignored=_QUERY_SCALE),
        "lagrangian_dataset": Alias("particle_dataset"),
        "shapenet_car": Alias("car_dataset", ignored=_QUERY_SCALE),
    },
    # One function collates all data. Of UPT's collators, only the drawing of supernodes is left to do.
    "collator": {
        "cfd_simformer_collator": Alias("supernodes"),
        "cfd_baseline_collator": _NO_SUPERNODES,
        "lagrangian_simformer_collator": _NO_SUPERNODES,
        "rans_simformer_nognn_collator": _NO_SUPERNODES,
        "rans_gino_encdec_sdf_collator": _NO_SUPERNODES,
        "rans_interpolated_collator": _NO_SUPERNODES,
    },
    "model": {
        "cfd_simformer_model": Alias("upt_model", stored=True),
        "cfd_baseline_model": Alias("surrogate_model", defaults={"latent_in_fp32": True}, fixed=_ONE_ENCODER),
        "lagrangian_simformer_model": Alias(
            "surrogate_model", fixed=_ONE_ENCODER, part_names={"conditioner": "conditioner_encoder"}
        ),
        "rans_simformer_nognn_model": Alias("surrogate_model", fixed=_ONE_ENCODER),
        "rans_simformer_nognn_sdf_model": Alias("surrogate_model", fixed={"encoder": None}),
        "rans_gino_encdec_sdf_model": Alias("surrogate_model", fixed=_ONE_ENCODER),
        "rans_interpolated_model": Alias(
            "surrogate_model", fixed={"encoder": None, **_ONE_ENCODER}, ignored={"grid_resolution": _FROM_DATASET}
        ),
    },
    "conditioner": {
        "conditioners.timestep_conditioner_pdearena": Alias("conditioners.timestep", stored=True),
        "conditioners.timestep_velocity_conditioner_pdearena": Alias("conditioners.timestep_and_velocity", stored=True),
    },
    "encoder": {
        "encoders.cfd_pool_transformer_perceiver": Alias("encoders.supernode_pooling", stored=True),
        "encoders.lagrangian_pool_transformer_perceiver": Alias("encoders.particle_pooling", stored=True),
        "encoders.rans_perceiver": Alias("encoders.point_attention", stored=True),
        "encoders.cfd_interpolate": Alias("encoders.grid_interpolation", stored=True),
        "encoders.cfd_gino": Alias("encoders.gino", stored=True),
        "encoders.rans_gino_sdf": Alias("encoders.gino_distance", stored=True, ignored={"resolution": _FROM_DATASET}),
        "encoders.rans_grid_convnext": Alias(
            "encoders.convnext", stored=True, ignored={"resolution": _FROM_DATASET, "concat_pos_to_sdf": _FROM_DATASET}
        ),
    },
    "latent": {
        "latent.transformer_model": Alias("latent.transformer", stored=True),
        "latent.fno_cond_model": Alias("latent.fno", stored=True),
        "latent.fno_gino_model": Alias("latent.factorized_fno", stored=True),
        "latent.unet_pdearena_model": Alias("latent.pdearena_unet", stored=True),
        "latent.unet_gino_model": Alias("latent.gino_unet", stored=True),
    },
    "decoder": {
        "decoders.cfd_transformer_perceiver": Alias("decoders.transformer_attention", stored=True),
        "decoders.rans_perceiver": Alias("decoders.cross_attention", stored=True),
        "decoders.lagrangian_perceiver": Alias("decoders.deep_cross_attention", stored=True),
        "decoders.cfd_interpolate": Alias("decoders.grid_interpolation", stored=True),
        "decoders.rans_interpolated": Alias("decoders.grid_interpolation"),
        "decoders.cfd_gino": Alias("decoders.gino", stored=True),
        "decoders.rans_gino": Alias("decoders.gino", renames={"dim": "hidden_dim"}),
    },
    "trainer": {
        "cfd_simformer_trainer": Alias("fields"),
        "cfd_baseline_trainer": Alias("fields"),
        "rans_simformer_nognn_trainer": Alias("fields"),
        "rans_simformer_nognn_sdf_trainer": Alias("fields"),
        "rans_gino_encdec_sdf_trainer": Alias("fields"),
        "rans_interpolated_trainer": Alias("fields", ignored={"use_sdf": "the model always reads the dataset's grid."}),
        "lagrangian_large_t_simformer_trainer": Alias("particles"),
    },
    "callback": {
        "offline_loss_callback": Alias("loss_callback", stored=True),
        "offline_pred_callback": Alias("predictions_callback", stored=True),
        "offline_correlation_time_callback": Alias("rollout_scores_callback", stored=True),
        "offline_correlation_time_interpolated_callback": Alias("rollout_scores_callback"),
        "offline_cfd_rollout_mesh_loss_callback": Alias("rollout_error_callback", stored=True),
        "offline_rollout_mesh_loss_callback": Alias("rollout_error_callback"),
        "offline_cfd_rollout_callback": Alias("rollout_tensors_callback", stored=True),
        "offline_rollout_mesh_gif_callback": Alias("rollout_gif_callback", stored=True),
        "offline_cfd_rollout_mesh_gif_callback": Alias("rollout_gif_callback"),
        "offline_rollout_mesh_callback": Alias("rollout_inspection_callback", stored=True, ignored=_ONE_BACKEND),
        "offline_rollout2d_callback": Alias("rollout_inspection_callback", ignored=_ONE_BACKEND),
        "offline_rollout_speed_callback": Alias("rollout_speed_callback", stored=True),
        "offline_lagrangian_rollout_mesh_loss_callback": Alias("particle_rollout_callback", stored=True),
        "offline_lagrangian_large_t_rollout_mesh_loss_callback": Alias("velocity_rollout_callback", stored=True),
        "offline_lagrangian_large_t_rollout_speed_callback": Alias("velocity_rollout_speed_callback", stored=True),
    },
}
