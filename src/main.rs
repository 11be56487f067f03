use std::process::ExitCode;

use rutile::util::allocator::Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn main() -> ExitCode {
    rutile::cli::run()
}
