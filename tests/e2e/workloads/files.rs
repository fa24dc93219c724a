// Rust's standard library, which reaches statx and copy_file_range through syscall(3).
// Starts with tree/.
use std::fs::{self, File, OpenOptions};
use std::io::{Result, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::process::Command;
use std::thread;

fn describe(directory: &Path) -> Result<()> {
    let mut entries = fs::read_dir(directory)?.collect::<Result<Vec<_>>>()?;
    entries.sort_by_key(|entry| entry.path());
    for entry in entries {
        let (path, about) = (entry.path(), entry.metadata()?);
        if about.is_dir() {
            describe(&path)?;
            continue;
        }
        let mix = |sum: u64, byte: &u8| sum.wrapping_mul(31).wrapping_add(*byte as u64);
        let sum = fs::read(&path)?.iter().fold(0, mix);
        println!("{:?} {:o} {} {}", fs::canonicalize(&path)?, about.mode(), about.len(), sum);
    }
    Ok(())
}

fn main() -> Result<()> {
    let large = &OpenOptions::new().write(true).open("tree/large")?;
    thread::scope(|threads| {
        for n in 0..8 {
            threads.spawn(move || large.write_all_at(&[n; 5000], 5000 * n as u64).unwrap());
        }
    });
    large.set_len(900_001)?;
    large.sync_all()?;
    println!("{}", fs::copy("tree/large", "tree/copy")?);

    let mut turns = File::create("tree/turns")?;
    writeln!(turns, "parent")?;
    Command::new("echo").arg("child").stdout(turns.try_clone()?).status()?;
    writeln!(turns, "parent again")?;

    fs::hard_link("tree/text", "tree/twin")?;
    fs::rename("tree/d0", "tree/empty")?;
    fs::remove_dir_all("tree/d1")?;
    fs::remove_file("tree/link")?;
    println!("{:?}", fs::remove_dir("tree/d2").unwrap_err().kind());
    describe(Path::new("tree"))
}
