# One action space of 37 dimensions, for a GR-1 humanoid and a Reachy 2:
#
#     trainloom train pi0 gr1-episodes reachy-episodes --config examples/unified-37.yaml --out runs/both
#
# The published models have room for 32. Without the last two lines this is refused. To cut the
# space down and not grow the model, put `keep: ["0:31"]` under `space`, which loses waist and base.
space:
  parts:  # in this order
    left_arm: 7
    right_arm: 7
    left_gripper: 1
    right_gripper: 1
    left_hand: 6
    right_hand: 6
    neck: 3
    waist: 3
    base: 3
  action:  # by robot_type. The state has the same fields, unless `state` gives others.
    GR1ArmsOnly:  # names from its meta/modality.json. Its legs are left out.
      left_arm: left_arm
      right_arm: right_arm
      left_hand: left_hand
      right_hand: right_hand
      neck: neck
      waist: waist
    reachy2:  # ranges, which end before their second number
      left_arm: "0:7"
      left_gripper: "7"
      right_arm: "8:15"
      right_gripper: "15"
      neck: "16:19"
  delta: [left_arm, right_arm]
model:
  dimensions: 37
