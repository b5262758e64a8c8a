"""Orders the layers and places every tensor and all scratch in one arena."""

from onnx2mcu.schedule.memory.checker import check_plan
from onnx2mcu.schedule.memory.planner import Schedule, plan_memory

__all__ = ["Schedule", "check_plan", "plan_memory"]
