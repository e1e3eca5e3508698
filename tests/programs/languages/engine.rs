#![no_std]

mod piston {
    #[inline(never)]
    pub fn turn(n: i64) {
        for left in 0..n {
            core::hint::black_box(left);
        }
    }
}

#[no_mangle]
pub extern "C" fn in_rust(n: i64) {
    piston::turn(n);
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
