//! The tiny guest on arm64, at EL1 with its MMU off.

use kvm_bindings::{KVM_REG_ARM_CORE, KVM_REG_ARM64, KVM_REG_SIZE_U64, kvm_vcpu_init};
use kvm_ioctls::{Cap, Error, Kvm, VcpuFd, VmFd};

pub(super) fn code() -> Vec<u8> {
    let words: [u32; 5] = [
        0xaa00_03e1, // 0: mov x1, x0
        0xf100_0421, // 1: subs x1, x1, #1
        0x54ff_ffe1, //    b.ne 1b
        0xb900_0041, //    str w1, [x2]
        0x17ff_fffc, //    b 0b
    ];
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub(super) fn vcpu(vm: &VmFd, turns: u32) -> Result<VcpuFd, Error> {
    const PC: u64 = 32;
    let vcpu = vm.create_vcpu(0)?;
    let mut target = kvm_vcpu_init::default();
    vm.get_preferred_target(&mut target)?;
    vcpu.vcpu_init(&target)?;
    // A store just past the guest's memory is an exit.
    for (register, value) in [(0, turns.into()), (2, super::guest::MEMORY as u64), (PC, 0)] {
        let id = KVM_REG_ARM64 | KVM_REG_SIZE_U64 | u64::from(KVM_REG_ARM_CORE) | (2 * register);
        vcpu.set_one_reg(id, &value.to_le_bytes())?;
    }
    Ok(vcpu)
}

/// The vPMU that KVM can offer.
pub(super) fn vpmu(kvm: &Kvm) -> Option<String> {
    kvm.check_extension(Cap::ArmPmuV3).then(|| "PMUv3".into())
}
