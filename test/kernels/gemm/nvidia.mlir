// The instructions that make NVIDIA's gemms fast are in the PTX, whichever tile is chosen.

// RUN: rm -rf %t && mkdir %t
// RUN: ridge-compile %s --iree-cuda-target=h100 --iree-hal-dump-executable-binaries-to=%t/h100 -o %t/h100.vmfb
// RUN: cat %t/h100/*.ptx | FileCheck %s --check-prefix=PRODUCER
// RUN: cat %t/h100/*.ptx | FileCheck %s --check-prefix=CONSUMER
// RUN: ridge-compile %s --iree-cuda-target=a100 --iree-hal-dump-executable-binaries-to=%t/a100 -o %t/a100.vmfb
// RUN: cat %t/a100/*.ptx | FileCheck %s --check-prefix=AMPERE
// RUN: not grep -E "(ld|st)\.local|ld\.global" %t/h100/*.ptx %t/a100/*.ptx

// Hopper's producer gives up registers, builds tensor maps, and loads by TMA onto an mbarrier.
// PRODUCER:     .target sm_90a
// PRODUCER-DAG: setmaxnreg.dec
// PRODUCER-DAG: griddepcontrol.wait;{{.*}}@never exit;
// PRODUCER-DAG: tensormap.cp_fenceproxy
// PRODUCER-DAG: mbarrier.init
// PRODUCER-DAG: mbarrier.arrive.expect_tx
// PRODUCER-DAG: cp.async.bulk.tensor.2d.shared::cluster.global{{.*}}mbarrier::complete_tx::bytes

// A consumer waits for a stage, keeps one group of wgmmas in flight, and releases the stage before.
// CONSUMER:      setmaxnreg.inc
// CONSUMER:      mbarrier.try_wait.parity
// CONSUMER:      wgmma.fence{{.*}}wgmma.mma_async.sync.aligned.m64n{{[0-9]+}}k16.f32.f16.f16{{.*}}wgmma.commit_group
// CONSUMER:      wgmma.wait_group.sync.aligned 1;
// CONSUMER:      mbarrier.arrive
// CONSUMER:      wgmma.wait_group.sync.aligned 0;
// It releases the last stage before the epilogue.
// CONSUMER:      mbarrier.arrive
// CONSUMER:      @never exit;
// The result leaves through shared memory, by TMA.
// CONSUMER:      stmatrix.sync.aligned.m8n8.x4
// CONSUMER:      fence.proxy.async
// CONSUMER:      cp.async.bulk.tensor.2d.global.shared::cta

// Ampere keeps 16-byte copies in flight, and `ldmatrix` transposes B, whose K is not contiguous.
// AMPERE:     .target sm_80
// AMPERE:     cp.async.cg.shared.global {{.*}}, 16,
// AMPERE:     cp.async.commit_group
// AMPERE:     cp.async.wait_group {{[1-9]}}
// AMPERE:     bar.sync
// AMPERE:     ldmatrix.sync.aligned.m8n8.x4.shared.b16
// AMPERE:     ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16
// AMPERE:     mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
// AMPERE:     st.global.v{{4.b32|2.b64}}
func.func @gemm(%a: tensor<4096x4096xf16>, %b: tensor<4096x4096xf16>) -> tensor<4096x4096xf16> {
  %zeros = arith.constant dense<0.0> : tensor<4096x4096xf16>
  %result = linalg.matmul ins(%a, %b : tensor<4096x4096xf16>, tensor<4096x4096xf16>) outs(%zeros : tensor<4096x4096xf16>) -> tensor<4096x4096xf16>
  return %result : tensor<4096x4096xf16>
}
