"""Both vendors' matrix instructions. `nvidia` has inline PTX, barriers, TMA and wgmma."""
