//! Finds a sample's callers from its registers and its copy of the stack, with framehop.

use framehop::aarch64::{CacheAarch64, PtrAuthMask, UnwindRegsAarch64, UnwinderAarch64};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{FrameAddress, Module, Unwinder as _};
use rustc_hash::FxHashMap;

use super::elf::{Elf, Segments};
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

/// A signal handler returns to these instructions, which make the system call `rt_sigreturn`.
const X86_SIGNAL_RETURN: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
const ARM_SIGNAL_RETURN: &[u8] = &[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4];
/// The stack pointer then points to the kernel's signal frame. The interrupted code's registers are
/// at these offsets in it, in the order of [`X86`] and [`ARM`].
const X86_SAVED: [u64; 3] = [168, 160, 120];
const ARM_SAVED: [u64; 4] = [568, 560, 544, 552];

#[derive(Default)]
pub struct Unwinder {
    x86: (UnwinderX86_64<Vec<u8>>, CacheX86_64),
    arm: (UnwinderAarch64<Vec<u8>>, CacheAarch64),
    /// `None` for an image whose file is missing.
    images: FxHashMap<usize, Option<Image>>,
    /// Whether the code at an offset of an image returns from a signal handler.
    signal_returns: FxHashMap<(usize, u64), bool>,
}

struct Image {
    elf: Elf,
    /// `None` if it has no call frame information.
    segments: Option<Segments>,
}

enum Registers {
    X86(UnwindRegsX86_64),
    Arm(UnwindRegsAarch64),
}

impl Registers {
    fn signal_return(&self) -> &'static [u8] {
        match self {
            Self::X86(_) => X86_SIGNAL_RETURN,
            Self::Arm(_) => ARM_SIGNAL_RETURN,
        }
    }

    /// The return address of a function on Arm that has made no frame record of its own.
    fn caller_of_leaf(&self, read: &mut impl FnMut(u64) -> Result<u64, ()>) -> Option<u64> {
        let Self::Arm(registers) = self else {
            return None;
        };
        let recorded =
            read(registers.fp().wrapping_add(8)).map(|address| ARM_ADDRESS.strip_ptr_auth(address));
        (recorded != Ok(registers.lr())).then(|| registers.lr())
    }

    /// Becomes those that a signal interrupted, and gives their instruction pointer.
    fn leave_signal_frame(&mut self, read: &mut impl FnMut(u64) -> Result<u64, ()>) -> Option<u64> {
        match self {
            Self::X86(registers) => {
                let [ip, sp, bp] =
                    X86_SAVED.map(|offset| read(registers.sp().wrapping_add(offset)).ok());
                *registers = UnwindRegsX86_64::new(ip?, sp?, bp?);
                ip
            }
            Self::Arm(registers) => {
                let [pc, sp, fp, lr] =
                    ARM_SAVED.map(|offset| read(registers.sp().wrapping_add(offset)).ok());
                *registers = UnwindRegsAarch64::new_with_ptr_auth_mask(ARM_ADDRESS, lr?, sp?, fp?);
                pc
            }
        }
    }
}

/// The registers that unwinding starts from.
#[derive(Clone, Copy)]
pub struct UserRegisters {
    pub instruction_pointer: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
    /// Only Arm has one.
    pub link_register: Option<u64>,
}

impl UserRegisters {
    /// Their numbers in perf's samples on this machine.
    pub const NUMBERS: &[u64] = if cfg!(target_arch = "aarch64") {
        &ARM
    } else {
        &X86
    };

    /// From a sample of either architecture. `get` takes a register's number.
    pub fn of_sample(get: impl Fn(u64) -> Option<u64>) -> Option<Self> {
        // x86 has no register that is numbered as Arm's program counter is.
        let numbers: &[u64] = if get(ARM[0]).is_some() { &ARM } else { &X86 };
        Some(Self {
            instruction_pointer: get(numbers[0])?,
            stack_pointer: get(numbers[1])?,
            frame_pointer: get(numbers[2])?,
            link_register: numbers.get(3).and_then(|&number| get(number)),
        })
    }

    /// Of a thread on this machine whose other registers are not known. Unwinding ends at the first
    /// function that needs one.
    pub fn partial(instruction_pointer: u64, stack_pointer: u64) -> Self {
        /// No address, and not the zero that ends a chain.
        const UNKNOWN: u64 = 1;
        Self {
            instruction_pointer,
            stack_pointer,
            frame_pointer: UNKNOWN,
            link_register: cfg!(target_arch = "aarch64").then_some(UNKNOWN),
        }
    }

    fn for_framehop(self) -> Registers {
        let sp = self.stack_pointer;
        let fp = self.frame_pointer;
        match self.link_register {
            Some(lr) => Registers::Arm(UnwindRegsAarch64::new_with_ptr_auth_mask(
                ARM_ADDRESS,
                lr,
                sp,
                fp,
            )),
            None => Registers::X86(UnwindRegsX86_64::new(self.instruction_pointer, sp, fp)),
        }
    }
}

impl Unwinder {
    /// Appends the sampled address and one within each call. Returns whether that reached the
    /// thread's first function. `locate` gives an address's image and its offset there.
    pub fn walk(
        &mut self,
        start: UserRegisters,
        stack: &[u8],
        locate: impl Fn(u64) -> Option<(usize, u64)>,
        symbols: &Symbols<'_>,
        addresses: &mut Vec<u64>,
    ) -> bool {
        let mut address = start.instruction_pointer;
        let top = start.stack_pointer;
        let mut registers = start.for_framehop();
        let mut read = |address: u64| {
            let offset = address
                .checked_sub(top)
                .and_then(|offset| usize::try_from(offset).ok());
            let bytes = offset.and_then(|offset| stack.get(offset..)?.first_chunk());
            bytes.map(|&bytes| u64::from_ne_bytes(bytes)).ok_or(())
        };
        // `address` is where the code was interrupted, or else one byte before a return address.
        let mut is_call = false;
        for _ in 0..MAX_FRAMES {
            let Some((image, offset)) = locate(address) else {
                return false;
            };
            addresses.push(address);
            let place = self.place(image, offset, symbols);
            if self.is_signal_return(image, offset + u64::from(is_call), &registers) {
                let Some(interrupted) = registers.leave_signal_frame(&mut read) else {
                    return false;
                };
                address = interrupted;
                is_call = false;
                continue;
            }
            let Some(place) = place else {
                // Arm's vDSO has no call frame information.
                if is_call || !symbols.is_vdso(image) {
                    return false;
                }
                match registers.caller_of_leaf(&mut read) {
                    Some(caller) if locate(caller).is_some_and(|(other, _)| other != image) => {
                        address = caller.saturating_sub(1);
                        is_call = true;
                        continue;
                    }
                    _ => return false,
                }
            };
            let frame = match FrameAddress::from_return_address(place + 1) {
                Some(frame) if is_call => frame,
                _ => FrameAddress::InstructionPointer(place),
            };
            is_call = true;
            let caller = match &mut registers {
                Registers::X86(registers) => {
                    (self.x86.0).unwind_frame(frame, registers, &mut self.x86.1, &mut read)
                }
                Registers::Arm(registers) => {
                    (self.arm.0).unwind_frame(frame, registers, &mut self.arm.1, &mut read)
                }
            };
            match caller {
                Ok(Some(caller)) => address = caller.saturating_sub(1),
                outcome => return outcome.is_ok(),
            }
        }
        false
    }

    fn is_signal_return(&mut self, image: usize, offset: u64, registers: &Registers) -> bool {
        let Some(Some(Image { elf, .. })) = self.images.get(&image) else {
            return false;
        };
        let known = self.signal_returns.entry((image, offset));
        *known.or_insert_with(|| elf.has_at(offset, registers.signal_return()))
    }

    /// framehop's address for an offset in an image.
    fn place(&mut self, image: usize, offset: u64, symbols: &Symbols<'_>) -> Option<u64> {
        let base = (image as u64 + 1) << IMAGE_SHIFT;
        let loaded = self.images.entry(image).or_insert_with(|| {
            let elf = symbols.code(image)?;
            let segments = elf.call_frames().map(|sections| {
                let range = base..base + (1 << IMAGE_SHIFT);
                let module = Module::new(String::new(), range, base, sections);
                self.x86.0.add_module(module.clone());
                self.arm.0.add_module(module);
                elf.segments()
            });
            Some(Image { elf, segments })
        });
        let address = loaded.as_ref()?.segments.as_ref()?.address(offset)?;
        (address < 1 << IMAGE_SHIFT).then(|| base + address)
    }
}
