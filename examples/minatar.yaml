# MinAtar's Breakout, with all six actions and the default sticky ones. It needs the `minatar` extra.
#
#     rollcast train --config examples/minatar.yaml
env: minatar.gym:BaseEnv
env_kwargs:
  game: breakout  # or asterix, freeway, seaquest, space_invaders
algo: rainbow
steps: 2_000_000
