//! Finds a sample's callers from its registers and its copy of the stack, with framehop.

use framehop::aarch64::{CacheAarch64, PtrAuthMask, UnwindRegsAarch64, UnwinderAarch64};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{FrameAddress, Module, Unwinder as _};
use linux_perf_data::linux_perf_event_reader::Regs;
use rustc_hash::FxHashMap;

use super::elf::Segments;
use super::symbols::Symbols;

/// As many as the kernel follows of frame pointers, times eight.
const MAX_FRAMES: usize = 1024;
/// framehop sees all images in one address space of its own, each at its index shifted by this.
const IMAGE_SHIFT: u32 = 40;
/// The numbers of `asm/perf_regs.h`: the instruction, stack and frame pointers, and Arm's link register.
const X86: [u64; 3] = [8, 7, 6];
const ARM: [u64; 4] = [32, 31, 29, 30];
/// Above these bits, a return address on Arm has its authentication code.
const ARM_ADDRESS: PtrAuthMask = PtrAuthMask((1 << 48) - 1);

#[derive(Default)]
pub struct Unwinder {
    x86: (UnwinderX86_64<Vec<u8>>, CacheX86_64),
    arm: (UnwinderAarch64<Vec<u8>>, CacheAarch64),
    /// `None` for an image without call frame information.
    images: FxHashMap<usize, Option<Segments>>,
}

enum Registers {
    X86(UnwindRegsX86_64),
    Arm(UnwindRegsAarch64),
}

/// The instruction pointer, the stack pointer, and all that unwinding needs.
fn registers(all: &Regs<'_>) -> Option<(u64, u64, Registers)> {
    // x86 has no register that is numbered as Arm's program counter is.
    if let [Some(pc), Some(sp), Some(fp), Some(lr)] = ARM.map(|number| all.get(number)) {
        let own = UnwindRegsAarch64::new_with_ptr_auth_mask(ARM_ADDRESS, lr, sp, fp);
        return Some((pc, sp, Registers::Arm(own)));
    }
    let [ip, sp, bp] = X86.map(|number| all.get(number));
    Some((
        ip?,
        sp?,
        Registers::X86(UnwindRegsX86_64::new(ip?, sp?, bp?)),
    ))
}

impl Unwinder {
    /// Appends the sampled address and one within each call. Returns whether that reached the
    /// thread's first function. `locate` gives an address's image and its offset there.
    pub fn walk(
        &mut self,
        all: &Regs<'_>,
        stack: &[u8],
        locate: impl Fn(u64) -> Option<(usize, u64)>,
        symbols: &Symbols<'_>,
        addresses: &mut Vec<u64>,
    ) -> bool {
        let Some((mut address, top, mut registers)) = registers(all) else {
            return false;
        };
        let mut read = |address: u64| {
            let offset = address
                .checked_sub(top)
                .and_then(|offset| usize::try_from(offset).ok());
            let bytes = offset.and_then(|offset| stack.get(offset..)?.first_chunk());
            bytes.map(|&bytes| u64::from_ne_bytes(bytes)).ok_or(())
        };
        for depth in 0..MAX_FRAMES {
            let Some((image, offset)) = locate(address) else {
                return false;
            };
            addresses.push(address);
            let Some(own) = self.place(image, offset, symbols) else {
                return false;
            };
            let frame = FrameAddress::from_return_address(own + 1).filter(|_| depth > 0);
            let frame = frame.unwrap_or(FrameAddress::InstructionPointer(own));
            let caller = match &mut registers {
                Registers::X86(own) => {
                    (self.x86.0).unwind_frame(frame, own, &mut self.x86.1, &mut read)
                }
                Registers::Arm(own) => {
                    (self.arm.0).unwind_frame(frame, own, &mut self.arm.1, &mut read)
                }
            };
            match caller {
                Ok(Some(caller)) => address = caller.saturating_sub(1),
                outcome => return outcome.is_ok(),
            }
        }
        false
    }

    /// framehop's address for an offset in an image.
    fn place(&mut self, image: usize, offset: u64, symbols: &Symbols<'_>) -> Option<u64> {
        let base = (image as u64 + 1) << IMAGE_SHIFT;
        let segments = self.images.entry(image).or_insert_with(|| {
            let (segments, sections) = symbols.call_frames(image)?;
            let module = Module::new(
                String::new(),
                base..base + (1 << IMAGE_SHIFT),
                base,
                sections,
            );
            self.x86.0.add_module(module.clone());
            self.arm.0.add_module(module);
            Some(segments)
        });
        let address = segments.as_ref()?.address(offset)?;
        (address < 1 << IMAGE_SHIFT).then(|| base + address)
    }
}
