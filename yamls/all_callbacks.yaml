# Every callback for meshes at once, on the bundled flows. It is a catalogue to copy from, and trains only briefly.
name: all callbacks
stage_name: all_callbacks

vars:
  flows:
    kind: cfd_dataset
    version: openfoam_sample
    split_sizes: [20, 0, 4]
    max_num_timesteps: 13
    num_input_points: 600
    couple_query_with_input: true
    num_supernodes: 48

datasets:
  train: {template: "${vars.flows}", split: train, num_input_timesteps: 2}
  test: {template: "${vars.flows}", split: test, num_input_timesteps: 2}
  test_rollout: {template: "${vars.flows}", split: test, num_input_timesteps: .inf}

model:
  kind: cfd_simformer_model
  optim: {kind: sgd, lr: 0.5, momentum: 0.9, clip_grad_norm: 1.0}
  conditioner:
    kind: conditioners.timestep_velocity_conditioner_pdearena
    dim: 8
    freezers: [{kind: full_freezer, schedule: [{schedule: 1, end_epoch: 1}, {schedule: 0}]}]
  encoder:
    kind: encoders.cfd_pool_transformer_perceiver
    kwargs: ${select:debug:${yaml:models/encoders/pool_transformer_perceiver}}
    enc_depth: 1
    num_latent_tokens: 16
  latent:
    kind: latent.transformer_model
    kwargs: ${select:debug:${yaml:models/latent/transformer}}
  decoder:
    kind: decoders.cfd_transformer_perceiver
    kwargs: ${select:debug:${yaml:models/decoders/transformer_perceiver}}

trainer:
  kind: cfd_simformer_trainer
  max_epochs: 2
  effective_batch_size: 16
  max_batch_size: 8
  radius_graph_r: 25
  radius_graph_max_num_neighbors: 16
  reconstruct_prev_x_weight: 1
  reconstruct_dynamics_weight: 1
  early_stopper: {kind: metric_early_stopper, every_n_epochs: 1, metric_key: loss/test/total, tolerance: 3}
  callbacks:
    # On by default. Listing one adds an interval, or changes its arguments.
    - {kind: eta_callback, every_n_updates: 10}
    - {kind: progress_callback, every_n_epochs: 1}
    - {kind: online_loss_callback, every_n_samples: 160, verbose: true}
    - {kind: train_time_callback, every_n_updates: 10}
    - {kind: lr_callback, every_n_updates: 5}
    - {kind: freezer_callback, every_n_updates: 5}
    - {kind: dataset_stats_callback}
    - {kind: param_count_callback, verbose: false}
    - {kind: copy_previous_config_callback}
    - {kind: copy_previous_summary_callback}
    # During updates
    - {kind: copy_previous_entries_callback}
    - {kind: update_output_callback, every_n_updates: 5, patterns: [degree], save_output: true}
    - {kind: num_supernodes_callback, every_n_updates: 5}
    # Checkpoints
    - {kind: checkpoint_callback, every_n_epochs: 1, save_optim: true, keep_last: 1}
    - {kind: best_checkpoint_callback, every_n_epochs: 1, metric_key: spatial_correlation/test_rollout, tolerances: [1]}
    - {kind: ema_callback, every_n_epochs: 1, target_factors: [0.9]}
    - {kind: recover_from_latest_checkpoint_callback, every_n_epochs: 1}
    # Monitors and guards
    - {kind: gradient_monitor_callback, every_n_epochs: 1}
    - {kind: weight_monitor_callback, every_n_epochs: 1}
    - {kind: debug_monitor_callback, every_n_epochs: 1}
    - {kind: activation_monitor_callback, every_n_epochs: 1, model_paths: [encoder, latent, decoder]}
    - {kind: indicator_monitor_callback, every_n_epochs: 1, include: ["decoder.pred.*"], histograms: true}
    - {kind: memory_monitor_callback, every_n_epochs: 1}
    - {kind: gradient_conflict_callback, every_n_updates: 10}
    - {kind: loss_weight_callback, every_n_epochs: 1}
    - {kind: nan_monitor_callback}
    - {kind: gradient_spike_monitor_callback, factor: 100}
    - {kind: skip_nan_loss_callback}
    - {kind: skip_loss_spikes_callback, queue_size: 10, tolerance_factor: 2}
    - {kind: kill_on_loss_spike_callback, every_n_updates: 5}
    # Single steps
    - {kind: offline_loss_callback, every_n_epochs: 1, dataset_key: test, save_losses: true}
    - {kind: offline_loss_callback, every_n_epochs: 1, dataset_key: test, weights: ema}
    - {kind: offline_error_callback, every_n_epochs: 2, dataset_key: test}
    - {kind: offline_pred_callback, every_n_epochs: 2, dataset_key: test}
    - {kind: offline_latent_probe_callback, every_n_epochs: 2, dataset_key: test, k: 5}
    # Rollouts. All but the second and the last watch the same one.
    - {kind: offline_correlation_time_callback, every_n_epochs: 1, dataset_key: test_rollout}
    - {kind: offline_correlation_time_callback, every_n_epochs: 2, dataset_key: test_rollout, rollout_kwargs: {mode: latent}}
    - {kind: offline_cfd_rollout_mesh_loss_callback, every_n_epochs: 1, dataset_key: test_rollout}
    - {kind: offline_rollout_mesh_loss_callback, every_n_epochs: 1, dataset_key: test_rollout, num_rollout_timesteps: 3}
    - {kind: offline_cfd_rollout_callback, every_n_epochs: 2, dataset_key: test_rollout}
    - {kind: offline_cfd_rollout_mesh_gif_callback, every_n_epochs: 2, dataset_key: test_rollout, max_samples: 2}
    - {kind: offline_rollout_mesh_gif_callback, every_n_epochs: 2, dataset_key: test_rollout, max_samples: 1, resolution: 200, label: small}
    - kind: offline_rollout_mesh_callback
      every_n_epochs: 2
      dataset_key: test_rollout
      save_gif: true
      save_plots: true
      visualize_velocity_magnitude: false
      visualize_pressure: true
      max_samples: 1
    - {kind: offline_rollout_speed_callback, every_n_epochs: 2, dataset_key: test_rollout}
