//! The command `vpapi`.

fn main() -> std::process::ExitCode {
    vpapi_cli::run(std::env::args_os())
}
