"""Constructing the network that a recipe describes, with random weights."""

from unrain.lab.nets.fusion import FusionNet
from unrain.lab.nets.jorder import Jorder
from unrain.lab.nets.jorrrp import Jorrrp
from unrain.lab.nets.network import Network
from unrain.lab.nets.reference import GuidedReferenceNet, ReferenceNet
from unrain.lab.nets.shapes import Shape
from unrain.lab.nets.unet import UNet


def build_network(shape: Shape) -> Network:
    match shape.type:
        case "unet" | "refiner":
            return UNet(shape)
        case "fusion":
            return FusionNet(shape)
        case "jorrrp":
            return Jorrrp(shape)
        case "jorder":
            return Jorder(shape)
        case "reference":
            return GuidedReferenceNet(shape) if shape.guided else ReferenceNet(shape)
