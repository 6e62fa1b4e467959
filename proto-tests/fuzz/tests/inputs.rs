//! The fuzzer's seeds, and every input with which it has found a defect.

use std::path::Path;

#[test]
fn every_kept_input_passes() {
    for (name, check) in coderd_fuzz::PARSERS {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("inputs").join(name);
        for file in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            println!("{}", file.display());
            check(&std::fs::read(file).unwrap());
        }
    }
}
