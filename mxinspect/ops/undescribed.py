"""The operators that MXNet 1.9.1 can compute and that no class here describes."""

# This leaves out optimisers, gradients and the operators that call the user's own code.
ONLY_IN_MXNET = frozenset(
    """_CachedOp _CachedOpThreadSafe _CrossDeviceCopy _NoGradient _contrib_allclose
    _contrib_boolean_mask _contrib_calibrate_entropy _contrib_count_sketch _contrib_dgl_adjacency
    _contrib_dgl_csr_neighbor_non_uniform_sample _contrib_dgl_csr_neighbor_uniform_sample
    _contrib_dgl_graph_compact _contrib_dgl_subgraph _contrib_edge_id _contrib_fft _contrib_getnnz
    _contrib_hawkesll _contrib_ifft _copyto _cvcopyMakeBorder _cvimdecode _cvimread _cvimresize
    _grad_add _histogram _image_adjust_lighting _image_random_brightness _image_random_color_jitter
    _image_random_contrast _image_random_flip_left_right _image_random_flip_top_bottom
    _image_random_hue _image_random_lighting _image_random_saturation _image_resize _imdecode
    _linalg_det _linalg_extractdiag _linalg_extracttrian _linalg_gelqf _linalg_inverse
    _linalg_makediag _linalg_maketrian _linalg_potrf _linalg_potri _linalg_slogdet
    _linalg_sumlogdiag _linalg_syevd _linalg_syrk _linalg_trmm _linalg_trsm _np_atleast_1d
    _np_atleast_2d _np_atleast_3d _np_diagflat _npi_average _npi_bernoulli _npi_bincount
    _npi_bitwise_and_scalar _npi_bitwise_or_scalar _npi_bitwise_xor_scalar _npi_blackman
    _npi_boolean_mask _npi_boolean_mask_assign_scalar _npi_boolean_mask_assign_tensor _npi_choice
    _npi_cholesky _npi_copyto _npi_cvimdecode _npi_cvimread _npi_cvimresize _npi_delete _npi_det
    _npi_diag_indices_from _npi_diff _npi_ediff1d _npi_eig _npi_eigh _npi_eigvals _npi_eigvalsh
    _npi_exponential _npi_gamma _npi_gumbel _npi_hamming _npi_hanning _npi_histogram _npi_identity
    _npi_indices _npi_insert_scalar _npi_insert_slice _npi_insert_tensor _npi_inv _npi_lcm
    _npi_lcm_scalar _npi_logistic _npi_logspace _npi_multinomial _npi_nonzero _npi_norm _npi_normal
    _npi_normal_n _npi_pareto _npi_percentile _npi_pinv _npi_pinv_scalar_rcond _npi_polyval
    _npi_powerd _npi_random_randint _npi_rayleigh _npi_rot90 _npi_scatter_set_nd _npi_share_memory
    _npi_shuffle _npi_slogdet _npi_solve _npi_svd _npi_tensorinv _npi_tensorsolve _npi_uniform
    _npi_uniform_n _npi_unique _npi_weibull _npx__image_adjust_lighting
    _npx__image_random_brightness _npx__image_random_color_jitter _npx__image_random_contrast
    _npx__image_random_flip_left_right _npx__image_random_flip_top_bottom _npx__image_random_hue
    _npx__image_random_lighting _npx__image_random_saturation _npx__image_resize
    _npx_constraint_check _npx_nonzero _onehot_encode _random_exponential _random_exponential_like
    _random_gamma _random_gamma_like _random_generalized_negative_binomial
    _random_generalized_negative_binomial_like _random_negative_binomial
    _random_negative_binomial_like _random_normal _random_normal_like _random_pdf_dirichlet
    _random_pdf_exponential _random_pdf_gamma _random_pdf_generalized_negative_binomial
    _random_pdf_negative_binomial _random_pdf_normal _random_pdf_poisson _random_pdf_uniform
    _random_poisson _random_poisson_like _random_randint _random_uniform _random_uniform_like
    _sample_exponential _sample_gamma _sample_generalized_negative_binomial _sample_multinomial
    _sample_negative_binomial _sample_normal _sample_poisson _sample_uniform _sample_unique_zipfian
    _scatter_elemwise_div _scatter_minus_scalar _scatter_plus_scalar _scatter_set_nd _set_value
    _shuffle _sparse_retain _zeros_without_dtype all_finite fill_element_0index khatri_rao
    linalg_det linalg_extractdiag linalg_extracttrian linalg_gelqf linalg_inverse linalg_makediag
    linalg_maketrian linalg_potrf linalg_potri linalg_slogdet linalg_sumlogdiag linalg_syrk
    linalg_trmm linalg_trsm multi_all_finite multi_lars multi_sum_sq normal random_exponential
    random_gamma random_generalized_negative_binomial random_negative_binomial random_normal
    random_pdf_dirichlet random_pdf_exponential random_pdf_gamma
    random_pdf_generalized_negative_binomial random_pdf_negative_binomial random_pdf_normal
    random_pdf_poisson random_pdf_uniform random_poisson random_randint random_uniform reset_arrays
    sample_exponential sample_gamma sample_generalized_negative_binomial sample_multinomial
    sample_negative_binomial sample_normal sample_poisson sample_uniform shuffle uniform""".split()
)
