"""Export for `plugins/lerobot_policy_trainloom`, which runs a policy of any size in LeRobot."""

import copy
import json
from pathlib import Path
from typing import Any

from trainloom.engine.data.assets import to_asset
from trainloom.engine.runs.saved_model import write_model
from trainloom.errors import TrainloomError, abridge
from trainloom.recipes.pi0.data import ROBOTS
from trainloom.recipes.pi0.infer import only_robot
from trainloom.recipes.pi0.model import Pi0
from trainloom.recipes.pi0.recipe import Pi0Recipe
from trainloom.robot.joints import has_names, joint_of
from trainloom.robot.lerobot import ACTION
from trainloom.storage import files


def export_for_plugin(recipe: Pi0Recipe, model: Pi0, out: Path) -> Path:
    name, robot = only_robot(recipe)
    state, action = robot.layout.state, robot.layout.action
    if action.dropped or [column for column, _ in action.columns] != [ACTION]:
        raise TrainloomError(
            f"LeRobot needs every value of the column {ACTION}, and the policy gives "
            f"{abridge(action.names[pick] for pick in action.picks)}. Use `trainloom serve`."
        )
    horizon, size = recipe.config.model.horizon, recipe.config.vision.size
    joints = [name[len(ACTION) + 1 : -1] for name in action.names] if has_names(action) else None
    is_ordered_alike = sorted(map(joint_of, state.names)) == sorted(map(joint_of, action.names))
    inputs = {camera: {"type": "VISUAL", "shape": [3, size, size]} for camera in robot.cameras}
    config = {
        "type": "trainloom",
        "input_features": inputs | {x: {"type": "STATE", "shape": [n]} for x, n in state.columns},
        "output_features": {ACTION: {"type": "ACTION", "shape": [len(action.names)]}},
        "chunk_size": horizon,
        "n_action_steps": max(horizon // 2, 1),
        "action_feature_names": joints,
        "state_names": joints if is_ordered_alike else None,
        "default_task": robot.tasks[0] if len(robot.tasks) == 1 else "",
    }
    to_device = {"device_processor": {"device": "cpu"}}
    renaming: dict[str, Any] = {"rename_observations_processor": {"rename_map": {}}}
    renaming["to_batch_processor"] = {}
    content: dict[str, Any] = {"config.json": config}
    for kind, steps in {"preprocessor": renaming | to_device, "postprocessor": to_device}.items():
        listed = [{"registry_name": step, "config": options} for step, options in steps.items()]
        content[f"policy_{kind}.json"] = {"name": f"policy_{kind}", "steps": listed}
    recipe = copy.copy(recipe)
    recipe.assets = {**recipe.assets, ROBOTS: to_asset({name: robot})}
    with files.atomically(out) as draft:
        files.write_files(draft, {x: json.dumps(content[x], indent=1).encode() for x in content})
        write_model(draft / "trainloom", recipe, model.state_dict())
    return out
