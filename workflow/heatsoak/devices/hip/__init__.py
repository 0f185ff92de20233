"""AMD's libraries, from the site's ROCm: HIP, hiprtc, hipBLAS and amdsmi."""
