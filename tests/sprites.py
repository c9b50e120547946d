"""Classes that careless augmentation would destroy."""

from PIL import Image, ImageDraw

from yolo.datasets.synthetic import bright_colour


def arrow(points_right):
    def draw(random, side):
        corners = [(0, 0.4), (0.55, 0.4), (0.55, 0.17), (1, 0.5), (0.55, 0.83), (0.55, 0.6), (0, 0.6)]
        image = Image.new("RGBA", (side, side))
        points = [(side * (x if points_right else 1 - x), side * y) for x, y in corners]
        ImageDraw.Draw(image).polygon(points, bright_colour(random))
        return image

    return draw


def light(colour):
    def draw(random, side):
        image = Image.new("RGBA", (side, side), (25, 25, 25, 255))
        lamp = tuple(int(part * random.uniform(0.8, 1)) for part in colour)
        ImageDraw.Draw(image).ellipse([0.15 * side, 0.15 * side, 0.85 * side, 0.85 * side], lamp)
        return image

    return draw


# The names give nothing away.
ARROWS = {"a": arrow(points_right=False), "b": arrow(points_right=True)}
LIGHTS = {"a": light((240, 30, 30)), "b": light((30, 240, 30))}
