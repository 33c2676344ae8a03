# shellcheck shell=bash
# Four builds of MPI, and jobs under them. Source it after python.sh.

# need_mpi NAME: installs one, or fails. It sets $mpiexec, and $libmpi for the mpi4py from PyPI.
need_mpi() {
  local prefix
  case $1 in
    openmpi-4) (need_packages openmpi-bin) && mpiexec=mpiexec.openmpi libmpi=$(echo /usr/lib/*/libmpi.so.40) ;;
    mpich-4)
      # Debian has renamed the library, and mpi4py knows it by its own name.
      # shellcheck disable=SC2154 # common.sh sets it.
      mpiexec=mpiexec.mpich libmpi=$cache/mpich-4/libmpi.so.12
      (need_packages mpich) && mkdir -p "${libmpi%/*}" && ln -sf /usr/lib/*/libmpich.so.12 "$libmpi"
      ;;
    openmpi-5) prefix=$(need_conda "$1" openmpi=5) && mpiexec=$prefix/bin/mpiexec libmpi=$prefix/lib/libmpi.so.40 ;;
    mpich-5) prefix=$(need_conda "$1" mpich=5) && mpiexec=$prefix/bin/mpiexec libmpi=$prefix/lib/libmpi.so.12 ;;
  esac
}

# mpi_job RANKS PROGRAM...: runs it under the MPI that need_mpi has last named.
mpi_job() {
  local options=(-launcher fork -hosts 127.0.0.1)
  [[ $libmpi != *.40 ]] || options=(--allow-run-as-root --oversubscribe --bind-to none
    --mca pml ob1 --mca btl 'self,vader' --mca osc sm)
  LD_LIBRARY_PATH=$(dirname "$libmpi") MPI4PY_LIBMPI=$libmpi TIDEWIRE_MEETING=127.0.0.1:7470 OPENBLAS_NUM_THREADS=1 \
    isolated timeout --kill-after 10 300 "$mpiexec" "${options[@]}" -n "$@" </dev/null
}
