"""Small networks that have, between them, every layer, head and activation."""

from tests.helpers import network_from
from tests.model.test_forward import write_seeded_weights
from yolo.darknet.layers import ACTIVATIONS


def conv(filters, size=3, stride=1, activation="leaky", more=""):
    return (
        f"[convolutional]\nbatch_normalize=1\nfilters={filters}\nsize={size}\nstride={stride}\npad=1\n"
        f"activation={activation}\n{more}\n"
    )


def head(kind="yolo", entries=8, activation="linear", more="anchors=20,26, 40,30"):
    return f"[convolutional]\nfilters={2 * entries}\nactivation={activation}\n[{kind}]\nclasses=3\nnum=2\n{more}\n"


NET = "[net]\nwidth=96\nheight=64\n"
POOL = "[maxpool]\nsize={}\nstride={}\n"
STEM = conv(8, stride=2) + POOL.format(2, 2) + conv(16, stride=2)
CFGS = {
    "v1": NET
    + "[crop]\ncrop_width=88\ncrop_height=60\n"
    + conv(8, 7, 2)
    + POOL.format(2, 2)
    + conv(8, stride=4)
    + "[local]\nfilters=4\nsize=3\nstride=2\npad=1\nactivation=leaky\n[dropout]\n"
    + "[connected]\noutput=20\nbatch_normalize=1\nactivation=ramp\n[connected]\noutput=117\nactivation=linear\n"
    + "[detection]\nclasses=3\nside=3\nnum=2\ncoords=4\nsqrt=1\nsoftmax=1\n",
    "v2": NET
    + STEM
    + POOL.format(2, 2)
    + POOL.format(2, 1)
    + "[route]\nlayers=-3\n[reorg]\nstride=2\n[route]\nlayers=-1,-3\n"
    + conv(16)
    + head("region", more="anchors=1,1.5, 3,2\nsoftmax=1"),
    "v3": NET
    + STEM
    + conv(16, stride=2)
    + conv(8, 1)
    + conv(16)
    + "[shortcut]\nfrom=-3\n"
    + head()
    + "[route]\nlayers=-3\n[upsample]\nstride=2\n[route]\nlayers=-1,2\n"
    + head(),
    "v4": NET
    + STEM.replace("leaky", "mish")
    + "[route]\nlayers=-1\ngroups=2\ngroup_id=1\n"
    + conv(8, activation="mish")
    + POOL.format(5, 1)
    + "[route]\nlayers=-2\n"
    + POOL.format(13, 1)
    + "[route]\nlayers=-1,-3,-4\n"
    + head(more="anchors=20,26, 40,30\nscale_x_y=1.05"),
    "new_coords": NET
    + STEM.replace("leaky", "swish")
    + head(activation="logistic", more="anchors=20,26, 40,30\nnew_coords=1\nscale_x_y=2"),
    "depthwise": NET
    + conv(8, stride=2, activation="relu6")
    + conv(8, stride=2, more="groups=8")
    + conv(16, 5, 2, more="groups=8")
    + "[avgpool]\n"
    + conv(16, 1, activation="logistic")
    + "[scale_channels]\nfrom=-3\n"
    + head(),
    "rare": "[net]\nwidth=92\nheight=62\n[batchnorm]\n"
    + conv(8, 2)
    + POOL.format(3, 1).replace("stride", "padding=1\nstride")
    + POOL.format(3, 2).replace("stride", "padding=4\nstride")
    + "[local_avgpool]\nsize=3\nstride=2\n[reorg3d]\nstride=2\n"
    + conv(8, more="groups=2")
    + conv(8)
    + conv(8, more="dilation=3\nshare_index=-1")
    + conv(12, more="groups=4\ndilation=2")
    + "[shortcut]\nfrom=-2\n"
    + conv(8)
    + "[shortcut]\nfrom=-2,-4\nactivation=leaky\n"
    + conv(8, activation="logistic")
    + "[sam]\nfrom=-2\n"
    + conv(1, activation="logistic")
    + "[scale_channels]\nfrom=-2\nscale_wh=1\n[batchnorm]\n[shortcut]\nfrom=-2\n"
    + head("Gaussian_yolo", entries=12),
    "activations": NET
    + STEM
    + "".join(f"[route]\nlayers=2\n{conv(2, activation=name)}" for name in ACTIVATIONS)
    + f"[route]\nlayers={','.join(str(4 + 2 * number) for number in range(len(ACTIVATIONS)))}\n"
    + head(),
}


def write_model(kind, folder):
    """Returns the cfg, with seeded weights beside it."""
    write_seeded_weights(network_from(CFGS[kind], folder), folder / "net.weights", 0)
    return folder / "net.cfg"
