"""Chooses each layer's kernel, the order of the calls, and the place of every byte."""

from onnx2mcu.schedule.memory import Schedule, check_plan, plan_memory
from onnx2mcu.schedule.offers import Offers

__all__ = ["Offers", "Schedule", "check_plan", "plan_memory"]
