"""Each figure's numbers must show what its picture claims."""

import numpy as np
import pandas as pd
import pytest
import torch

from proxygp import architecture
from proxygp.proxy.gp import Prior, ProxyGP
from proxygp.reporting.figures import depth, gallery, toy
from proxygp.reporting.style import save_figure


@pytest.fixture(scope="module")
def drawn():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(depth, "WIDTH", 128)
        return {module: module.draw(0) for module in (depth, gallery, toy)}


@pytest.mark.filterwarnings("error::UserWarning")  # a collapsed layout or a missing glyph
@pytest.mark.parametrize("module", [depth, gallery, toy], ids=["3.7", "3.11", "3.8"])
def test_the_picture_renders(drawn, module, tmp_path):
    save_figure(drawn[module][0], tmp_path / "figure.pdf")
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")


def test_residual_connections_slow_degeneration_and_do_not_stop_it(drawn):
    rows = drawn[depth][1].query("panel == 'correlation'")
    curves = rows.pivot(index="depth", columns="residual", values="value")
    assert (curves[True] < curves[False]).iloc[1:].all()
    assert (curves.diff().iloc[1:] >= 0).all(axis=None)
    assert (curves.iloc[0] < 0.1).all()
    assert (curves.iloc[-1] > 0.99).all()


def test_deep_draws_lose_their_shape_and_keep_their_scale(drawn):
    table = drawn[depth][1]
    rows = table.query("panel == 'regression'")
    size = (rows.value**2).groupby([rows.residual, rows.depth]).mean() ** 0.5
    assert size.between(0.1, 5).all()
    variation = rows.query("not residual").groupby(["depth", "draw"]).value.std()
    assert variation[64].max() < 0.05 * variation[1].mean()
    tiles = table.query("panel == 'largest_class_share' and not residual")
    largest = tiles.groupby("depth").value.mean()
    assert largest[1] < 0.9
    assert largest[64] == 1


def test_each_toy_panel_is_titled_with_its_own_numbers(drawn):
    figure, table = drawn[toy]
    for step, rows in table.query("series == 'data'").groupby("step"):
        first, output, claimed = rows.iloc[0][
            ["first_layer_variance", "output_variance", "log_marginal_likelihood"]
        ]
        arch = architecture(
            f"erf(weight_variance={first}, bias_variance={first}, output_variance={output})", 1
        )
        x, y = torch.tensor(rows[["x"]].to_numpy()), torch.tensor(rows.y.to_numpy())
        proxy = ProxyGP(arch, Prior(arch.fixed_values(), toy.NOISE_VARIANCE), x, y)
        assert proxy.log_marginal_likelihood() == pytest.approx(claimed, abs=0.05)
        title = figure.axes[step].get_title()
        assert all(text in title for text in (f"{first:.3g}", f"{output:.3g}", f"{claimed:.1f}"))


def test_tuning_raises_the_likelihood_and_more_data_narrows_the_bnn(drawn):
    steps = drawn[toy][1].query("series == 'prediction'").groupby("step")
    likelihood, first = steps.log_marginal_likelihood.first(), steps.first_layer_variance.first()
    assert likelihood[1] > likelihood[0] + 2
    assert first[0] == 100 != first[1] == first[2] == first[3]
    assert steps["std"].max()[3] < steps["std"].max()[2] / 2
    last = steps.get_group(3)
    assert np.abs(last.y - toy._truth(torch.tensor(last[["x"]].to_numpy())).numpy()).mean() < 0.04


def test_the_gallery_has_two_draws_of_ten_architectures(drawn):
    figure, table = drawn[gallery]
    counts = table.groupby("panel", sort=False).draw.nunique()
    assert list(counts) == [2] * 10
    assert [axis.get_title() for axis in figure.axes] == list(counts.index)
    periodic = table.query("panel == 'Periodic' and draw == 1").set_index("x").f
    np.testing.assert_allclose(periodic.loc[-3:1.5], periodic.loc[-1.5:3], atol=2e-4)


def test_the_seed_fixes_the_gallery(drawn):
    pd.testing.assert_frame_equal(gallery.draw(0)[1], drawn[gallery][1])
    assert not gallery.draw(1)[1].equals(drawn[gallery][1])
