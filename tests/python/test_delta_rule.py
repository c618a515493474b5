"""The gated delta rule as an operator, and behind the functions of flash-linear-attention."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from references import TOLERANCES, assert_near, check, ints, rand, randn

import kiln
import kiln.dropins
import kiln.torch as kt


def step_by_step(q, k, v, g, beta, normalize=False, scale=None, offsets=None, initial_state=None, **_):
    if normalize:
        q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], 2) for x in (q * (scale or q.shape[3] ** -0.5), k))
    decay = (g[..., None] if g.dim() == 3 else g).exp()
    sequences = [(b, 0, q.shape[1]) for b in range(len(q))]
    if offsets is not None:
        sequences = [(0, *bounds) for bounds in itertools.pairwise(offsets.tolist())]
    o, states = torch.zeros_like(v), []
    for n, (b, first, end) in enumerate(sequences):
        state = v.new_zeros(v.shape[2], k.shape[3], v.shape[3]) if initial_state is None else initial_state[n]
        for t in range(first, end):
            state = state * decay[b, t, :, :, None]
            error = v[b, t] - torch.einsum("hk,hkv->hv", k[b, t], state)
            state = state + torch.einsum("h,hk,hv->hkv", beta[b, t], k[b, t], error)
            o[b, t] = torch.einsum("hk,hkv->hv", q[b, t], state)
        states.append(state)
    return o, torch.stack(states)


def problem(by_channel, length=150, batch=1, sequences=1, dtype=torch.float32, steepness=0.2, key_heads=1):
    q, k = (randn(batch, length, key_heads, 24, dtype=dtype) for _ in range(2))
    g = -steepness * (rand(batch, length, 2, 24) if by_channel else rand(batch, length, 2))
    tensors = {"q": q, "k": k, "v": randn(batch, length, 2, 20, dtype=dtype), "g": g, "beta": rand(batch, length, 2)}
    return tensors | {"initial_state": randn(sequences, 2, 24, 20), "normalize": True, "return_final_state": True}


def packed(by_channel, **changes):
    """With an empty sequence, one of a single step, and steps of no sequence at both ends."""
    return problem(by_channel, sequences=4, **changes) | {"offsets": ints(2, 69, 69, 70, 147)}


either_gate = pytest.mark.parametrize("by_channel", [False, True])


@pytest.mark.parametrize("key_heads", [1, 2])
@either_gate
def test_packed_sequences(by_channel, key_heads):
    check(kt.delta_rule, step_by_step, **packed(by_channel, key_heads=key_heads))


@either_gate
def test_steep_gates_keep_their_own_small_gradients(by_channel):
    given = packed(by_channel)
    given["g"] -= 15
    check(kt.delta_rule, step_by_step, **given)


@either_gate
def test_a_gate_that_clears_the_state_leaves_its_neighbours_exact(by_channel):
    given = packed(by_channel)
    given["g"][0, ::7, 0], given["g"][0, ::5, 1], given["beta"][0, ::3] = -torch.inf, -1e30, 0
    check(kt.delta_rule, step_by_step, **given)


def test_equal_keys_that_reflect_the_state():
    given = packed(False, steepness=0)
    given["k"][:], given["beta"][:] = given["k"][0, 0].clone(), 1.9
    check(kt.delta_rule, step_by_step, **given)


@pytest.mark.parametrize("name", ["q", "k", "v", "g", "beta"])
@either_gate
def test_a_nan_reaches_no_earlier_step_or_other_sequence(by_channel, name):
    def results_and_gradients(given):
        leaves = {key: given[key].clone().requires_grad_() for key in ("q", "k", "v", "g", "beta", "initial_state")}
        results = kt.delta_rule(**given | leaves)
        return *results, *torch.autograd.grad(results, list(leaves.values()), [r.detach() * 0 + 1 for r in results])

    given = packed(by_channel)
    clean = results_and_gradients(given)
    given[name][0, 75] = given[name][0, 1] = given[name][0, 148] = torch.nan
    found = results_and_gradients(given)
    assert found[0][0, 75].isnan().all()
    assert_near(found[0][0, :75], clean[0][0, :75].double(), TOLERANCES[torch.float32])
    for ours, theirs in zip(found, clean, strict=True):
        others = (0, slice(70)) if len(ours) == 1 else slice(3)
        assert torch.equal(ours[others], theirs[others])


def test_a_batch_in_bf16_with_no_states():
    given = problem(False, length=70, batch=2, dtype=torch.bfloat16)
    given |= {"k": F.normalize(given["k"], dim=-1), "normalize": False, "scale": 0.5, "initial_state": None}
    check(kt.delta_rule, step_by_step, torch.bfloat16, **given)


def test_offsets_that_fall_are_an_error():
    with pytest.raises(kiln.Error, match="never fall"):
        kiln.synchronize(kt.delta_rule(**packed(False) | {"offsets": ints(0, 80, 70, 90, 150)})[0])


def test_the_drop_ins_take_raw_gates_and_transposed_states():
    kiln.dropins.install()
    from fla.ops.kda import chunk_kda

    def drop_in(q, k, v, g, beta, initial_state, offsets, A_log, dt_bias, **_):
        flags = ("use_qk_l2norm_in_kernel", "use_gate_in_kernel", "use_beta_sigmoid_in_kernel", "allow_neg_eigval")
        options = dict.fromkeys((*flags, "state_v_first", "output_final_state"), True)
        tensors = {"initial_state": initial_state.mT.contiguous(), "A_log": A_log, "dt_bias": dt_bias}
        o, state = chunk_kda(q, k, v, g, beta, cu_seqlens=offsets, chunk_size=32, **tensors, **options)
        return o, state.mT

    def reference(g, beta, A_log, dt_bias, **given):
        g = -A_log.exp()[:, None] * F.softplus(g + dt_bias.view(2, 24))
        return step_by_step(g=g, beta=2 * beta.sigmoid(), **given)

    check(drop_in, reference, **packed(True), A_log=-2 * rand(2), dt_bias=randn(48))
    with pytest.raises(NotImplementedError, match="cp_context"):
        chunk_kda(*[None] * 5, cp_context=object())


def test_a_recurrent_drop_in_leaves_the_state_that_it_is_given():
    kiln.dropins.install()
    from fla.ops.gated_delta_rule import fused_recurrent_gated_delta_rule

    given = packed(False, length=1) | {"offsets": ints(0, 0, 1, 1, 1)}
    tensors = {name: given[name] for name in ("q", "k", "v", "g", "beta", "initial_state")}
    expected = step_by_step(**given | {name: tensor.double() for name, tensor in tensors.items()})
    before = given["initial_state"].clone()
    results = fused_recurrent_gated_delta_rule(
        **tensors, cu_seqlens=given["offsets"], use_qk_l2norm_in_kernel=True, output_final_state=True
    )
    for result, wanted in zip(results, expected, strict=True):
        assert_near(result, wanted, TOLERANCES[torch.float32])
    assert torch.equal(given["initial_state"], before)


def test_an_installed_original_keeps_all_but_the_four_functions(python, tmp_path):
    package = tmp_path / "fla/ops/kda"
    package.mkdir(parents=True)
    for file in ("fla/__init__.py", "fla/ops/__init__.py", "triton.py"):
        (tmp_path / file).touch()
    (package / "__init__.py").write_text("chunk_kda = gate = 'original'")
    # With a stand-in for Kiln's own functions, the new process need not import PyTorch.
    script = """if True:
        import sys, types, kiln.dropins
        sys.modules["kiln.dropins._fla_delta_rules"] = types.SimpleNamespace(chunk_kda="kiln")
        kiln.dropins.install(replace={})
        from fla.ops.kda import chunk_kda, gate
        print(chunk_kda, gate)"""
    assert python(script.format(True)).split() == ["kiln", "original"]
    assert python(script.format(False)).split() == ["original", "original"]
