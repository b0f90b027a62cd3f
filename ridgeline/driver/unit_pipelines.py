"""The passes that take a kernel from its `hal.executable` to its binary.

They must give the code that IREE would, had the kernel stayed in its module.
"""

from ridgeline.targets.gpus import Target

# `fold-globals` canonicalizes all of a module, its kernels too, before and after their translation.
_WHOLE = """builtin.module(iree-util-fold-globals,
    hal.executable(iree-hal-configure-executables, iree-hal-translate-all-executables),
    iree-util-fold-globals, hal.executable(iree-hal-serialize-all-executables))"""

# IREE's own passes in its own order, less those that find no work in a kernel of ours: the ones
# for tensors, `linalg`, `affine`, subviews and vectors of several axes, and their clean-ups.
_NVVM_FUNCTION = """
    cse, canonicalize, cse, iree-codegen-hoist-statically-bound-allocations,
    iree-llvmgpu-vector-lowering, iree-codegen-propagate-constant-offsets,
    iree-codegen-expand-strided-metadata, iree-codegen-propagate-dispatch-size-bounds,
    iree-loop-invariant-code-motion,
    iree-util-optimize-int-arithmetic{index-is-i64=true narrow-to-i32=true}, cse,
    iree-loop-invariant-code-motion, iree-llvmgpu-1d-vector-canonicalizations,
    iree-codegen-gpu-check-resource-usage, iree-codegen-math-transform, convert-scf-to-cf,
    canonicalize, cse, iree-codegen-hoist-statically-bound-allocations,
    iree-codegen-emulate-narrow-type"""

# The last pass finds nothing left to configure. Naming it loads the back end's LLVM translations.
_NVVM = f"""builtin.module(hal.executable(
    hal.executable.variant(iree-codegen-create-dispatch-config,
        builtin.module(func.func(canonicalize{{top-down=false}}),
            iree-codegen-reconcile-translation-info, iree-codegen-resolve-workgroup-count-hints,
            func.func({_NVVM_FUNCTION}),
            strip-debuginfo, iree-llvmgpu-cast-address-space-function,
            iree-util-drop-compiler-hints{{keep-assume-int=true}}, iree-convert-to-nvvm),
        iree-codegen-propagate-dispatch-config),
    iree-hal-serialize-all-executables, iree-hal-configure-executables))"""


def unit_pipeline(target: Target) -> str:
    return _NVVM if target.backend == "cuda" else _WHOLE
