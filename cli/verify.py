"""Check that a bundle still gives FP32's answers, stage by stage and on your own video."""

from __future__ import annotations

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from ..common.errors import ActedgeError
from .display import AGREEMENT_COLUMNS, agreement_cells, frame_bar, share, table
from .options import add_bundle, add_settings

if TYPE_CHECKING:
    from ..evaluate.parity.verification import ParityResult

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_bundle(parser)
    parser.add_argument("sources", nargs="*", metavar="SOURCE", help="no labels are needed")
    parser.add_argument("--recipe", help="compare with PyTorch, and name the first layer at fault")
    add_settings(parser)


def execute(arguments: Namespace) -> int:
    from ..engines import open_backend
    from ..evaluate.parity.verification import backend_candidates, reference_candidate, verify
    from ..runtime import Bundle
    from ..runtime.streams.sources import open_footage

    if arguments.settings and not arguments.recipe:
        raise ActedgeError("--set changes a recipe, so it needs --recipe.")
    bundle = Bundle(arguments.bundle)
    bundle.check_files()
    sources = open_footage(bundle.manifest, *arguments.sources)
    _try_onnxruntime(bundle.folder)
    fp32 = reference_candidate(bundle)
    reference, against, stages = fp32.models, fp32.name, None
    candidates = backend_candidates(
        bundle, open_backend(arguments.backend, threads=arguments.threads)
    )
    if arguments.recipe:
        from ..export import load_recipe
        from ..export.divergence import first_divergence
        from ..export.reference import reference_models
        from ..export.stages.table import load_stages

        stages = load_stages(load_recipe(arguments.recipe, arguments.settings))
        reference, against = reference_models(stages, bundle.manifest), "PyTorch"
        if all(candidate.variants != fp32.variants for candidate in candidates):
            candidates.insert(0, fp32)

    failed = []
    for candidate in candidates:
        with frame_bar(sources) as bar:
            parity = verify(bundle, candidate, reference, sources, bar.update)
        same = candidate.variants == fp32.variants and not stages
        _print(parity, "the stored PyTorch outputs and itself" if same else against)
        for suspect in parity.suspects:
            print(f"At fault: the {suspect.role} stage.")
            if stages and (
                found := first_divergence(bundle, candidate, suspect, stages.networks[suspect.role])
            ):
                print("Its first layer to diverge is {}, off by {:.2g}.".format(*found))
        print("Passed.\n" if parity.passed else "")
        failed += [] if parity.passed else [candidate.name]
    # `run` has turned to resizing on the host, so no table above shows this.
    for fallback in candidates[-1].image_ops.fallbacks:
        if fallback.failed == "self-check":
            print(f"FAILED: {fallback}")
            failed.append("resizing on the GPU")
    if failed:
        print(f"Failed: {', '.join(dict.fromkeys(failed))}.")
    return 1 if failed else 0


def _try_onnxruntime(bundle: Path) -> None:
    from ..doctor.probes import ask

    answer = ask("reference", str(bundle))
    if answer.error:
        raise ActedgeError(
            "ONNX Runtime, which `verify` compares with, does not work here: "
            f"{answer.error.rstrip('.')}. `actedge doctor` gives the fix. On TensorRT, `run` does "
            "without it, and so does `build`, which checks each engine against stored samples."
        )
    if answer.crash:
        logger.warning(
            "ONNX Runtime crashes Python at exit (%s), so go by what `verify` prints and not by "
            "its exit status. `actedge doctor` gives the fix.",
            answer.crash,
        )


def _print(parity: ParityResult, against: str) -> None:
    candidate = parity.candidate
    print(f"{candidate.name} against {against}{', as `run` has it' if candidate.chosen else ''}:")
    rows = [
        [s.role, candidate.forms[s.role].name, f"{s.raw_error:.1e}", *agreement_cells(s.agreement)]
        for s in parity.stages
    ]
    if parity.chain:
        rows.append(["resizing", candidate.image_ops.form, "", *[""] * len(AGREEMENT_COLUMNS)])
        rows.append(["whole chain", "", "", *agreement_cells(parity.chain)])
    print(table(["stage", "form", "raw error", *AGREEMENT_COLUMNS], rows))
    if parity.chain and parity.chain.segments_unchanged.count:
        print(f"Segments unchanged: {share(parity.chain.segments_unchanged)}.")
    if parity.chain and not (
        parity.chain.people_matched.count or parity.chain.segments_unchanged.count
    ):
        print("Nobody was found with confidence, so only the stages' raw outputs were compared.")
    elif parity.chain and parity.chain.people_matched.count:
        shift = parity.chain.keypoint_shift_px
        moved = f" Joints moved {shift.mean:.2f} pixels on average." if shift.count else ""
        print(f"Tubes unchanged: {share(parity.chain.tubes_unchanged)}.{moved}")
    for fault in [*(f for stage in parity.stages for f in stage.faults), *parity.chain_faults]:
        print(f"FAILED: {fault}")
