//! The tiny guest on x86-64, in real mode.

use kvm_bindings::{KVM_MAX_CPUID_ENTRIES, kvm_regs};
use kvm_ioctls::{Error, Kvm, VcpuFd, VmFd};

pub(super) fn code() -> Vec<u8> {
    vec![
        0x66, 0x89, 0xd9, // 0: mov ecx, ebx
        0x66, 0x49, //       1: dec ecx
        0x75, 0xfc, //          jnz 1b
        0xe6, 0x10, //          out 0x10, al
        0xeb, 0xf5, //          jmp 0b
    ]
}

pub(super) fn vcpu(vm: &VmFd, turns: u32) -> Result<VcpuFd, Error> {
    // Older Intel CPUs need three spare pages to run real mode.
    vm.set_tss_address(0xfffb_d000)?;
    let vcpu = vm.create_vcpu(0)?;
    let mut segments = vcpu.get_sregs()?;
    (segments.cs.base, segments.cs.selector) = (0, 0);
    vcpu.set_sregs(&segments)?;
    vcpu.set_regs(&kvm_regs {
        rbx: turns.into(),
        rflags: 2,
        ..Default::default()
    })?;
    Ok(vcpu)
}

/// The vPMU that KVM can offer.
pub(super) fn vpmu(kvm: &Kvm) -> Option<String> {
    let cpuid = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES).ok()?;
    let leaf = |function| {
        cpuid
            .as_slice()
            .iter()
            .find(|leaf| leaf.function == function)
    };
    let intel = leaf(0xa)
        .map(|leaf| leaf.eax.to_le_bytes())
        .filter(|[version, ..]| *version > 0);
    let intel =
        intel.map(|[version, counters, ..]| format!("version {version}, with {counters} counters"));
    let amd = leaf(0x8000_0001).filter(|leaf| leaf.ecx & (1 << 23) != 0);
    intel.or(amd.map(|_| "AMD's core counters".into()))
}
