"""Made-up pictures, and the comparisons that the families of image models share."""

import io

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter

from support import families
from support.checkpoints import randomise


def picture(width, height, seed=0):
    """Shapes over smooth colours, with grain, so that every filter and offset shows."""
    random = np.random.default_rng([seed, width, height])
    image = Image.fromarray(random.integers(0, 256, (3, 4, 3), np.uint8))
    image = image.resize((width, height), Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(image)
    for shape in (draw.ellipse, draw.rectangle) * 3:
        corners = np.sort(random.random((2, 2)), axis=0) * (width, height)
        shape(corners.ravel().tolist(), fill=tuple(random.integers(0, 256, 3).tolist()))
    smooth = np.asarray(image.filter(ImageFilter.SMOOTH))
    grain = random.integers(-12, 13, smooth.shape)
    return Image.fromarray((smooth + grain).clip(0, 255).astype(np.uint8))


def encoded(image, kind, **settings):
    file = io.BytesIO()
    image.save(file, kind, **settings)
    return file.getvalue()


def save_pictures(folder, names):
    """A file for each name such as `640x480.jpg`."""
    for name in names:
        picture(*map(int, name.partition(".")[0].split("x"))).save(folder / name)
    return [folder / name for name in names]


def opened(paths):
    return [Image.open(path).convert("RGB") for path in paths]


def randomise_filters(model):
    """As `randomise`, with filters scaled by all their inputs, and batch norms' statistics too."""
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for layer in randomise(model).modules():
            if isinstance(layer, torch.nn.Conv2d):
                layer.weight *= layer.weight[0, ..., 0].numel() ** -0.5
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.running_mean.normal_(0, 0.3, generator=generator)
                layer.running_var.uniform_(0.7, 2, generator=generator)
    return model


def pixel_values(checkpoint, images):
    """From the checkpoint's own processor, in its Pillow version."""
    from transformers import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(checkpoint, backend="pil")
    return processor(images, return_tensors="pt")["pixel_values"]


def check_image_model(
    model, paths, limits, *, states, vectors, logits=None, labels=None, state_limits=None
):
    """A batch's features and every score; with `labels`, the best ones by name too."""
    if states.ndim == 4:
        states = states.flatten(2).transpose(1, 2)
    features = model.extract_features(paths, hidden_states=True)
    families.assert_within([one.hidden_states for one in features], states, state_limits or limits)
    families.assert_within([one.vector for one in features], vectors, limits)
    families.assert_within(model.extract_features(paths[-1]).vector, vectors[-1], limits)
    assert ("image-classification" in model.tasks) == (logits is not None)
    if logits is None:
        return
    results = model.classify(paths, top_k=0, logits=True)
    by_index = [sorted(result, key=lambda one: one.index) for result in results]
    families.assert_within([[one.score for one in row] for row in by_index], logits, limits)
    if labels is not None:
        scores, indices = logits.softmax(-1).topk(3)
        best = model.classify(paths, top_k=3)
        assert [[one.label for one in row] for row in best] == [
            [labels[index] for index in row] for row in indices.tolist()
        ]
        np.testing.assert_allclose([[one.score for one in row] for row in best], scores, atol=1e-4)
