//! What a launcher tells its processes.

use super::error::{GroupError, Result};

const MEETING: &str = "TIDEWIRE_MEETING";

/// The variables of a rank and a size. A launcher comes before those that it may run under.
const RANK_AND_SIZE_VARIABLES: [(&str, &str); 5] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
];

/// If one of these is set, a launcher has started the process, although it may not give both a rank and a size.
const LAUNCHER_VARIABLES: [&str; 7] = [
    "RANK",
    "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "PALS_RANKID",
    "MV2_COMM_WORLD_RANK",
];

/// Reads a launcher's variables through a function that looks one up.
pub(super) struct Launcher<F>(pub F);

pub(super) fn environment(name: &str) -> Option<String> {
    std::env::var_os(name).map(|text| text.to_string_lossy().into())
}

impl<F: Fn(&str) -> Option<String>> Launcher<F> {
    /// This process's rank, and the number of all. Without a launcher it is alone.
    pub fn place(&self) -> Result<(usize, usize)> {
        for (rank, size) in RANK_AND_SIZE_VARIABLES {
            if self.text(rank).is_some() && self.text(size).is_some() {
                return Ok((self.number(rank)?, self.number(size)?));
            }
        }
        match LAUNCHER_VARIABLES.into_iter().find(|name| self.text(name).is_some()) {
            None => Ok((0, 1)),
            Some(name) => Err(GroupError::Invalid(format!(
                "{name} is set, but no launcher has given this process both a rank and a size: start it with mpiexec, srun or torchrun, or give the group a rank and a size, or an all-gather"
            ))),
        }
    }

    /// Where the ranks meet. The port that torchrun names is that of its own store.
    pub fn meeting(&self) -> Result<String> {
        match (self.text(MEETING), self.text("MASTER_ADDR"), self.text("MASTER_PORT")) {
            (Some(meeting), ..) => Ok(meeting),
            (None, Some(host), Some(_)) => {
                let port = self.number("MASTER_PORT")?.saturating_add(1);
                let is_ipv6 = host.parse::<std::net::Ipv6Addr>().is_ok();
                Ok(if is_ipv6 { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
            }
            _ => Err(GroupError::Invalid(format!(
                "the launcher gives no address at which the ranks can meet: set {MEETING} to HOST:PORT, with the host of rank 0 and a free port"
            ))),
        }
    }

    fn text(&self, name: &str) -> Option<String> {
        self.0(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    fn number(&self, name: &str) -> Result<usize> {
        let text = self.text(name).unwrap_or_default();
        text.parse().map_err(|_| {
            GroupError::Invalid(format!("{name} is {text:.80?}, but must be a whole number"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(variables: &str) -> Launcher<impl Fn(&str) -> Option<String>> {
        let pairs = move || variables.split(',').filter_map(|pair| pair.split_once('='));
        Launcher(move |name: &str| pairs().find(|pair| pair.0 == name).map(|pair| pair.1.into()))
    }

    #[test]
    fn the_innermost_launcher_gives_the_rank() {
        for variables in [
            "OMPI_COMM_WORLD_RANK=3,OMPI_COMM_WORLD_SIZE=14,SLURM_PROCID=0,SLURM_NTASKS=2",
            "PMI_RANK=3,PMI_SIZE=14,SLURM_PROCID=0,SLURM_NTASKS=2",
            "SLURM_PROCID=3,SLURM_STEP_NUM_TASKS=14,SLURM_NTASKS=20",
            "SLURM_PROCID= 3,SLURM_NTASKS=14\r,RANK=,WORLD_SIZE=",
            "RANK=3,WORLD_SIZE=14,PMI_RANK=0,PMI_SIZE=2",
        ] {
            assert_eq!(launch(variables).place().unwrap(), (3, 14), "{variables}");
        }
        let refusal = |variables| launch(variables).place().unwrap_err().to_string();
        assert_eq!(launch("HOME=/").place().unwrap(), (0, 1));
        assert!(["RANK=3", "PMIX_RANK=0"].map(refusal).iter().all(|it| it.contains("no launcher")));
        assert!(refusal("PMI_RANK=-1,PMI_SIZE=2").starts_with("PMI_RANK is \"-1\""));
    }

    #[test]
    fn ranks_meet_beside_the_store_of_torchrun_unless_they_are_told_where() {
        let meeting = |variables| launch(variables).meeting().map_err(|error| error.to_string());
        assert_eq!(meeting("MASTER_ADDR=head,MASTER_PORT=29500").unwrap(), "head:29501");
        assert_eq!(meeting("MASTER_ADDR=::1,MASTER_PORT=7").unwrap(), "[::1]:8");
        assert_eq!(meeting("MASTER_ADDR=a,MASTER_PORT=7,TIDEWIRE_MEETING=b:1").unwrap(), "b:1");
        assert!(meeting("MASTER_ADDR=head").unwrap_err().contains(MEETING));
    }
}
