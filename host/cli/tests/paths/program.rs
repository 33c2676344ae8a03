//! Running the command.

use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStderr, Command, Stdio};

fn command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidewire"));
    command.args(arguments.split(' ')).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The exit status, standard output and standard error.
pub fn run(arguments: &str) -> (Option<i32>, String, String) {
    let output = command(arguments).output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    (output.status.code(), out, errors)
}

/// The JSON objects of a run that must succeed.
#[track_caller]
pub fn rows(arguments: &str) -> Vec<Value> {
    let (status, out, errors) = run(&format!("{arguments} --json"));
    assert_eq!(status, Some(0), "{arguments}: {out}{errors}");
    out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn number(row: &Value, field: &str) -> f64 {
    row[field].as_f64().unwrap_or_else(|| panic!("no {field} in {row}"))
}

/// A run that is killed when this is dropped.
pub struct Background(pub Child, BufReader<ChildStderr>);

impl Background {
    pub fn start(arguments: &str) -> Self {
        let mut child = command(arguments).spawn().unwrap();
        let errors = BufReader::new(child.stderr.take().unwrap());
        Self(child, errors)
    }

    /// What follows `prefix` in the first line of its standard error that starts so.
    pub fn line_after(&mut self, prefix: &str) -> String {
        let mut lines = (&mut self.1).lines();
        lines.find_map(|line| line.unwrap().strip_prefix(prefix).map(String::from)).unwrap()
    }

    pub fn status(&mut self) -> Option<i32> {
        self.0.wait().unwrap().code()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
